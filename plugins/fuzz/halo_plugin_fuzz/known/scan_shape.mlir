module {
  func.func @main(%arg0: tensor<2x1xi32>) -> tensor<4x1xi32> {
    %c = stablehlo.constant dense<0> : tensor<i32>
    %0 = "stablehlo.reduce_window"(%arg0, %c) <{padding = dense<[[1, 2], [0, 0]]> : tensor<2x2xi64>, window_dilations = array<i64: 1, 1>, window_dimensions = array<i64: 2, 1>, window_strides = array<i64: 1, 1>}> ({
    ^bb0(%arg1: tensor<i32>, %arg2: tensor<i32>):
      %3 = stablehlo.add %arg1, %arg2 : tensor<i32>
      stablehlo.return %3 : tensor<i32>
    }) : (tensor<2x1xi32>, tensor<i32>) -> tensor<4x1xi32>
    %1 = stablehlo.iota dim = 0 : tensor<4x1xi32>
    %2 = stablehlo.add %0, %1 : tensor<4x1xi32>
    return %2 : tensor<4x1xi32>
  }
}
