#map = affine_map<(d0, d1, d2) -> (d0, d1)>
#map1 = affine_map<(d0, d1, d2) -> (d0, d2)>
#map2 = affine_map<(d0, d1, d2) -> (d1, d2)>
#map3 = affine_map<(d0, d1) -> (d0, d1)>
module {
  func.func @main(%arg0: tensor<?x?xf32>, %arg1: tensor<?x12xf32>) -> tensor<12x?xf32> {
    %c0 = arith.constant 0 : index
    %dim = tensor.dim %arg0, %c0 : tensor<?x?xf32>
    %c1 = arith.constant 1 : index
    %dim_0 = tensor.dim %arg0, %c1 : tensor<?x?xf32>
    %cst = arith.constant 1.000000e+00 : f32
    %0 = tensor.empty(%dim_0) : tensor<?x12xf32>
    %1 = linalg.fill ins(%cst : f32) outs(%0 : tensor<?x12xf32>) -> tensor<?x12xf32>
    %2 = linalg.generic {indexing_maps = [#map, #map1, #map2], iterator_types = ["reduction", "parallel", "parallel"]} ins(%arg0, %arg1 : tensor<?x?xf32>, tensor<?x12xf32>) outs(%1 : tensor<?x12xf32>) {
    ^bb0(%in: f32, %in_2: f32, %out: f32):
      %6 = arith.bitcast %in : f32 to f32
      %7 = arith.bitcast %in_2 : f32 to f32
      %8 = arith.mulf %6, %7 : f32
      %9 = arith.addf %out, %8 : f32
      linalg.yield %9 : f32
    } -> tensor<?x12xf32>
    %cst_1 = arith.constant 0.000000e+00 : f32
    %3 = tensor.empty(%dim_0) : tensor<?x12xf32>
    %4 = linalg.generic {indexing_maps = [#map3, #map3], iterator_types = ["parallel", "parallel"]} ins(%2 : tensor<?x12xf32>) outs(%3 : tensor<?x12xf32>) {
    ^bb0(%in: f32, %out: f32):
      %6 = linalg.index 1 : index
      %7 = linalg.index 0 : index
      %8 = arith.cmpi ule, %6, %7 : index
      %9 = arith.select %8, %in, %cst_1 : f32
      linalg.yield %9 : f32
    } -> tensor<?x12xf32>
    %5 = tensor.empty(%dim_0) : tensor<12x?xf32>
    %transposed = linalg.transpose ins(%4 : tensor<?x12xf32>) outs(%5 : tensor<12x?xf32>) permutation = [1, 0] 
    return %transposed : tensor<12x?xf32>
  }
}
