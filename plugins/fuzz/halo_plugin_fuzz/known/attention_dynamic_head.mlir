func.func @main(%0: tensor<1x?x?xf32>, %1: tensor<1x2x?xf32>, %2: tensor<1x2x2xf32>) -> (tensor<1x?x2xf32>) {
  %3 = "arith.constant"() <{value = 1 : index}> : () -> index
  %4 = "tensor.dim"(%0, %3) : (tensor<1x?x?xf32>, index) -> index
  %5 = "arith.constant"() <{value = 6.250000e-02 : f32}> : () -> f32
  %6 = "tensor.empty"(%4) : (index) -> tensor<1x?x2xf32>
  %7 = "iree_linalg_ext.attention"(%0, %1, %2, %5, %6) <{indexing_maps = [affine_map<(d0, d1, d2, d3, d4) -> (d0, d1, d3)>, affine_map<(d0, d1, d2, d3, d4) -> (d0, d4, d3)>, affine_map<(d0, d1, d2, d3, d4) -> (d0, d4, d2)>, affine_map<(d0, d1, d2, d3, d4) -> ()>, affine_map<(d0, d1, d2, d3, d4) -> (d0, d1, d2)>]}> ({
  ^bb0(%8: f32):
    "iree_linalg_ext.yield"(%8) : (f32) -> ()
  }) : (tensor<1x?x?xf32>, tensor<1x2x?xf32>, tensor<1x2x2xf32>, f32, tensor<1x?x2xf32>) -> tensor<1x?x2xf32>
  return %7 : tensor<1x?x2xf32>
}
