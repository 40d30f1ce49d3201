module {
  func.func @main(%arg0: tensor<?x?xf32>, %arg1: tensor<?x1xf32>) -> (tensor<?x?xf32>, tensor<?xf32>) {
    %c0 = arith.constant 0 : index
    %dim = tensor.dim %arg0, %c0 : tensor<?x?xf32>
    %inserted_slice = tensor.insert_slice %arg1 into %arg0[0, 6] [%dim, 1] [1, 1] : tensor<?x1xf32> into tensor<?x?xf32>
    %collapsed = tensor.collapse_shape %arg0 [[0, 1]] : tensor<?x?xf32> into tensor<?xf32>
    return %inserted_slice, %collapsed : tensor<?x?xf32>, tensor<?xf32>
  }
}
