#include <braid/parallel/tensor/dropout.h>

namespace braid {

Buffer DropoutSite::forward(const Pass& pass, Tensor x, Tensor residual) const {
  const MicroBatch& batch = pass.batch;
  const int64_t sample_length = batch.whole.length > 0 ? batch.whole.length : batch.length;
  const Dropout mask{drops(pass) ? rate_ : 0, random_.branch(pass.training_step.value_or(0))};
  Buffer y = pass.allocate(x.columns);
  // Rows follow each other in the global batch only to the end of a sample's part.
  for (Range rows; rows.end < x.rows;) {
    const int64_t token = pass.first_token() + rows.end;
    const bool is_last = mask.rate == 0 || sample_length == batch.length;
    rows = {rows.end, is_last ? x.rows : std::min(x.rows, rows.end + batch.length - token % batch.length)};
    const int64_t first =
        (batch.first_sample + token / batch.length) * sample_length + batch.whole.first + token % batch.length;
    pass.operators().dropout(y.slice_rows(rows), x.slice_rows(rows),
                             residual.empty() ? residual : residual.slice_rows(rows),
                             {mask.rate, mask.random, first * x.columns});
  }
  return y;
}

}  // namespace braid
