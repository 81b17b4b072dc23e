// Writes llama.cpp's logits for the token ids on stdin, as raw f32 [tokens, vocabulary].
// In the mode `pooled` it writes an embedding or a reranker's scores instead.

#include <llama.h>

#include <cstdint>
#include <cstdio>
#include <fstream>
#include <iostream>
#include <iterator>
#include <memory>
#include <set>
#include <stdexcept>
#include <string>
#include <vector>

namespace {

template <typename T>
auto Own(T* pointer, void (*release)(T*), const std::string& failure) {
  if (pointer == nullptr) {
    throw std::runtime_error(failure);
  }
  return std::unique_ptr<T, void (*)(T*)>(pointer, release);
}

void LogErrorsOnly(ggml_log_level level, const char* text, void* /*user_data*/) {
  if (level == GGML_LOG_LEVEL_ERROR) {
    std::fputs(text, stderr);
  }
}

llama_context_params ContextParameters(uint32_t token_count, int threads, bool f32_attention) {
  llama_context_params parameters = llama_context_default_params();
  parameters.n_ctx = parameters.n_batch = token_count;
  parameters.n_threads = parameters.n_threads_batch = threads;
  if (f32_attention) {
    parameters.type_k = parameters.type_v = GGML_TYPE_F32;
    // Flash attention rounds keys and values to f16 whatever the cache holds.
    parameters.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_DISABLED;
  }
  return parameters;
}

/// The length of an embedding model's vector, or the number of a reranker's scores.
std::streamsize PooledSize(const llama_model* model, const llama_context* context) {
  return llama_pooling_type(context) == LLAMA_POOLING_TYPE_RANK ? llama_model_n_cls_out(model)
                                                                : llama_model_n_embd_out(model);
}

void Prefill(llama_context* context, const std::vector<llama_token>& tokens) {
  const auto batch = Own(llama_batch_ext_init(context), llama_batch_ext_free, "no batch");
  llama_pos position = 0;
  for (const llama_token token : tokens) {
    const int32_t index = llama_batch_ext_add_token(batch.get(), /*seq_id=*/0, token);
    if (index < 0) {
      throw std::runtime_error("token " + std::to_string(token) + " was refused");
    }
    llama_batch_ext_set_pos(batch.get(), index, &position);
    llama_batch_ext_set_output_logits(batch.get(), index, true);
    ++position;
  }
  if (llama_process(context, LLAMA_PROCESS_TYPE_DECODE, batch.get()) != 0) {
    throw std::runtime_error("the forward pass failed");
  }
}

void WriteLogits(const std::string& model_path, const std::string& output_path, int threads,
                 const std::string& mode) {
  const std::vector<llama_token> tokens(std::istream_iterator<llama_token>(std::cin), {});
  if (tokens.empty()) {
    throw std::runtime_error("no token ids on stdin");
  }
  const auto token_count = static_cast<int32_t>(tokens.size());

  const auto model =
      Own(llama_model_load_from_file(model_path.c_str(), llama_model_default_params()),
          llama_model_free, "cannot load " + model_path);
  llama_context_params parameters = ContextParameters(token_count, threads, mode != "default");
  parameters.embeddings = mode == "pooled";
  const auto context = Own(llama_init_from_model(model.get(), parameters), llama_free,
                           "cannot make a context for " + model_path);
  Prefill(context.get(), tokens);

  const std::streamsize row_bytes =
      std::streamsize{sizeof(float)} * llama_vocab_n_tokens(llama_model_get_vocab(model.get()));
  std::ofstream output(output_path, std::ios::binary);
  if (parameters.embeddings) {
    output.write(reinterpret_cast<const char*>(llama_get_embeddings_seq(context.get(), 0)),
                 std::streamsize{sizeof(float)} * PooledSize(model.get(), context.get()));
  }
  for (int32_t row = 0; row < token_count && !parameters.embeddings; ++row) {
    const float* logits = llama_get_logits_ith(context.get(), row);
    output.write(reinterpret_cast<const char*>(logits), row_bytes);
  }
  if (!output.flush()) {
    throw std::runtime_error("cannot write " + output_path);
  }
}

}  // namespace

int main(int argc, char** argv) {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  if (arguments.size() != 4 ||
      !std::set<std::string>{"default", "f32", "pooled"}.count(arguments[3])) {
    std::cerr << "usage: llama-logits MODEL OUTPUT THREADS default|f32|pooled < TOKEN_IDS\n";
    return 2;
  }
  llama_log_set(LogErrorsOnly, nullptr);
  llama_backend_init();
  try {
    WriteLogits(arguments[0], arguments[1], std::stoi(arguments[2]), arguments[3]);
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
  return 0;
}
