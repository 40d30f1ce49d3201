func.func @main(%v1: tensor<33x17xf32>, %v6: tensor<4x2x3xf32>) -> (tensor<16x4x5xf32>, tensor<4x16xf32>) {
  %v2 = stablehlo.constant dense<26> : tensor<i32>
  %v3 = stablehlo.constant dense<1> : tensor<i32>
  %v4 = "stablehlo.dynamic_slice"(%v1, %v2, %v3) {slice_sizes = array<i64: 4, 16>} : (tensor<33x17xf32>, tensor<i32>, tensor<i32>) -> tensor<4x16xf32>
  %v5 = "stablehlo.broadcast_in_dim"(%v4) {broadcast_dimensions = array<i64: 1, 0>} : (tensor<4x16xf32>) -> tensor<16x4x9xf32>
  %v7 = "stablehlo.convolution"(%v5, %v6) {dimension_numbers = #stablehlo.conv<[b, f, 0]x[o, i, 0]->[b, f, 0]>, window_strides = array<i64: 1>, rhs_dilation = array<i64: 2>, padding = dense<[[0, 0]]> : tensor<1x2xi64>, feature_group_count = 2, batch_group_count = 1} : (tensor<16x4x9xf32>, tensor<4x2x3xf32>) -> tensor<16x4x5xf32>
  return %v7, %v4 : tensor<16x4x5xf32>, tensor<4x16xf32>
}
