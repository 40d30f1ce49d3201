module {
  func.func @main(%arg0: tensor<1x5x9x4xbf16>, %arg1: tensor<3x2x1x4xbf16>) -> tensor<1x2x10x4xf32> {
    %0 = stablehlo.convolution(%arg0, %arg1) dim_numbers = [b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f], window = {stride = [2, 1], pad = [[1, 0], [0, 2]], rhs_dilate = [1, 1]} {batch_group_count = 1 : i64, feature_group_count = 4 : i64} : (tensor<1x5x9x4xbf16>, tensor<3x2x1x4xbf16>) -> tensor<1x2x10x4xf32>
    return %0 : tensor<1x2x10x4xf32>
  }
}
