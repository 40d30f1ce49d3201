module {
  func.func @main(%arg0: tensor<2x33x3xf32>) -> tensor<2x2x1xf32> {
    %0 = stablehlo.slice %arg0 [0:2, 29:31, 2:3] : (tensor<2x33x3xf32>) -> tensor<2x2x1xf32>
    %1 = stablehlo.reverse %0, dims = [0, 1] : tensor<2x2x1xf32>
    return %1 : tensor<2x2x1xf32>
  }
}
