#map = affine_map<(d0, d1, d2, d3) -> (d1)>
#map1 = affine_map<(d0, d1, d2, d3) -> (d0, d1, d2, d3)>
module {
  func.func @main(%arg0: tensor<?x?x1x?xbf16>, %arg1: tensor<1xi32>) -> tensor<?x1x1x?xbf16> {
    %c0 = arith.constant 0 : index
    %dim = tensor.dim %arg0, %c0 : tensor<?x?x1x?xbf16>
    %c1 = arith.constant 1 : index
    %dim_0 = tensor.dim %arg0, %c1 : tensor<?x?x1x?xbf16>
    %0 = tensor.empty(%dim, %dim_0) : tensor<?x1x1x?xbf16>
    %1 = linalg.generic {indexing_maps = [#map, #map1], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%arg1 : tensor<1xi32>) outs(%0 : tensor<?x1x1x?xbf16>) {
    ^bb0(%in: i32, %out: bf16):
      %4 = linalg.index 0 : index
      %5 = arith.index_cast %in : i32 to index
      %6 = linalg.index 2 : index
      %7 = linalg.index 3 : index
      %extracted = tensor.extract %arg0[%4, %5, %6, %7] : tensor<?x?x1x?xbf16>
      linalg.yield %extracted : bf16
    } -> tensor<?x1x1x?xbf16>
    %2 = tensor.empty(%dim, %dim_0) : tensor<?x1x1x?xbf16>
    %3 = linalg.softmax dimension(3) ins(%1 : tensor<?x1x1x?xbf16>) outs(%2 : tensor<?x1x1x?xbf16>) -> tensor<?x1x1x?xbf16>
    return %3 : tensor<?x1x1x?xbf16>
  }
}
