#include "braid/kernels/cpu/sgemm.h"

#include <oneapi/dnnl/dnnl.h>
#include <oneapi/dnnl/dnnl_debug.h>

#include "braid/core/check.h"

namespace braid::cpu {

void sgemm(Tensor result, const Factor& left, const Factor& right, Write write) {
  const auto form = [](const Factor& factor) { return factor.transposed ? 'T' : 'N'; };
  const dnnl_status_t status =
      dnnl_sgemm(form(left), form(right), result.rows, result.columns, left.columns(), 1.0F, left.stored.row<float>(),
                 left.stored.stride, right.stored.row<float>(), right.stored.stride, write == Write::add ? 1.0F : 0.0F,
                 result.row<float>(), result.stride);
  if (status != dnnl_success) {
    fail<DeviceError>("oneDNN failed to multiply {} x {} by {} x {}: {}", left.rows(), left.columns(), right.rows(),
                      right.columns(), dnnl_status2str(status));
  }
}

}  // namespace braid::cpu
