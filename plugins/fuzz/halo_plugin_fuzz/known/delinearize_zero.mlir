#map = affine_map<(d0, d1) -> (d0, d1)>
module {
  func.func @main(%arg0: tensor<?x1xf16>, %arg1: tensor<1x?xf16>) -> tensor<1x1xf32> {
    %c1 = arith.constant 1 : index
    %dim = tensor.dim %arg1, %c1 : tensor<1x?xf16>
    %cst = arith.constant 0.000000e+00 : f16
    %0 = tensor.empty(%dim) : tensor<1x?xf16>
    %1 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel"]} ins(%arg1 : tensor<1x?xf16>) outs(%0 : tensor<1x?xf16>) {
    ^bb0(%in: f16, %out: f16):
      %5 = linalg.index 1 : index
      %6 = linalg.index 0 : index
      %7 = arith.cmpi ule, %5, %6 : index
      %8 = arith.select %7, %in, %cst : f16
      linalg.yield %8 : f16
    } -> tensor<1x?xf16>
    %cst_0 = arith.constant 0.000000e+00 : f32
    %2 = tensor.empty() : tensor<1x1xf32>
    %3 = linalg.fill ins(%cst_0 : f32) outs(%2 : tensor<1x1xf32>) -> tensor<1x1xf32>
    %4 = linalg.matmul ins(%1, %arg0 : tensor<1x?xf16>, tensor<?x1xf16>) outs(%3 : tensor<1x1xf32>) -> tensor<1x1xf32>
    return %4 : tensor<1x1xf32>
  }
}
