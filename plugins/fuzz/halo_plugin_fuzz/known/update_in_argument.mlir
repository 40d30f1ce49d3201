module {
  func.func @main(%arg0: tensor<7x2x2xi32>, %arg1: tensor<7x2x2xi32>, %arg2: tensor<2x2x1xi32>) -> (tensor<7x2x2xi32>, tensor<7x2x2xi32>) {
    %0 = stablehlo.compare LT, %arg0, %arg0 : (tensor<7x2x2xi32>, tensor<7x2x2xi32>) -> tensor<7x2x2xi1>
    %1 = stablehlo.select %0, %arg1, %arg0 : tensor<7x2x2xi1>, tensor<7x2x2xi32>
    %c = stablehlo.constant dense<19> : tensor<i32>
    %c_0 = stablehlo.constant dense<0> : tensor<i32>
    %c_1 = stablehlo.constant dense<3> : tensor<i32>
    %2 = stablehlo.dynamic_update_slice %arg0, %arg2, %c, %c_0, %c_1 : (tensor<7x2x2xi32>, tensor<2x2x1xi32>, tensor<i32>, tensor<i32>, tensor<i32>) -> tensor<7x2x2xi32>
    return %1, %2 : tensor<7x2x2xi32>, tensor<7x2x2xi32>
  }
}
