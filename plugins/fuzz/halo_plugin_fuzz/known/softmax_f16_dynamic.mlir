module {
  func.func @main(%arg0: tensor<?x1xf16>, %arg1: tensor<?x1xf16>) -> tensor<?x1xf16> {
    %c0 = arith.constant 0 : index
    %dim = tensor.dim %arg0, %c0 : tensor<?x1xf16>
    %0 = tensor.empty(%dim) : tensor<?x1xf16>
    %1 = linalg.softmax dimension(1) ins(%arg1 : tensor<?x1xf16>) outs(%0 : tensor<?x1xf16>) -> tensor<?x1xf16>
    return %1 : tensor<?x1xf16>
  }
}
