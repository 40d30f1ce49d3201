module {
  func.func @main(%arg0: tensor<4x4xi1>) -> tensor<4x4xi1> {
    %c = stablehlo.constant dense<true> : tensor<i1>
    %0 = "stablehlo.reduce_window"(%arg0, %c) <{padding = dense<[[0, 0], [3, 0]]> : tensor<2x2xi64>, window_dimensions = array<i64: 1, 4>}> ({
    ^bb0(%arg1: tensor<i1>, %arg2: tensor<i1>):
      %1 = stablehlo.and %arg1, %arg2 : tensor<i1>
      stablehlo.return %1 : tensor<i1>
    }) : (tensor<4x4xi1>, tensor<i1>) -> tensor<4x4xi1>
    return %0 : tensor<4x4xi1>
  }
}
