// PLaMo 1: attention and the feed-forward network side by side, after one RMS norm.
#include "models/families/families.h"

namespace packlane::models {

Description describe_plamo(Keys& keys) {
  Description model = read_rotary_model(keys, RopePairs::kHalves);
  model.share_one_norm();
  return model;
}

}  // namespace packlane::models
