#map = affine_map<(d0) -> (d0)>
#map1 = affine_map<(d0) -> ()>
module {
  func.func @main(%arg0: tensor<?xi8>) -> tensor<i8> {
    %c0_i8 = arith.constant 0 : i8
    %0 = tensor.empty() : tensor<i8>
    %1 = linalg.fill ins(%c0_i8 : i8) outs(%0 : tensor<i8>) -> tensor<i8>
    %2 = linalg.generic {indexing_maps = [#map, #map1], iterator_types = ["reduction"]} ins(%arg0 : tensor<?xi8>) outs(%1 : tensor<i8>) {
    ^bb0(%in: i8, %out: i8):
      %3 = arith.addi %in, %out : i8
      linalg.yield %3 : i8
    } -> tensor<i8>
    return %2 : tensor<i8>
  }
}
