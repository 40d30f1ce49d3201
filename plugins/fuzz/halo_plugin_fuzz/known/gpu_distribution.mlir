#map = affine_map<(d0, d1, d2) -> (d0, d1)>
#map1 = affine_map<(d0, d1, d2) -> (d2, d1, d0)>
#map2 = affine_map<(d0, d1, d2) -> (d2)>
module {
  func.func @main(%arg0: tensor<1x2x?xi32>, %arg1: tensor<?x2xi32>) -> tensor<1xi32> {
    %c0_i32 = arith.constant 0 : i32
    %0 = tensor.empty() : tensor<1xi32>
    %1 = linalg.fill ins(%c0_i32 : i32) outs(%0 : tensor<1xi32>) -> tensor<1xi32>
    %2 = linalg.generic {indexing_maps = [#map, #map1, #map2], iterator_types = ["reduction", "reduction", "parallel"]} ins(%arg1, %arg0 : tensor<?x2xi32>, tensor<1x2x?xi32>) outs(%1 : tensor<1xi32>) {
    ^bb0(%in: i32, %in_0: i32, %out: i32):
      %3 = arith.bitcast %in : i32 to i32
      %4 = arith.bitcast %in_0 : i32 to i32
      %5 = arith.muli %3, %4 : i32
      %6 = arith.addi %out, %5 : i32
      linalg.yield %6 : i32
    } -> tensor<1xi32>
    return %2 : tensor<1xi32>
  }
}
