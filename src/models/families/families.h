// A family is one function from keys to a description, and one line of this table.
#pragma once

#include "models/shared_keys.h"

/// X(the value of general.architecture, NAME, the published models), where NAME stands for a
/// function `describe_NAME`.
#define PACKLANE_FAMILIES(X)                                                  \
  X("llama", llama, "Llama 2 and 3, Mistral, Mixtral, TinyLlama, SmolLM2")    \
  X("llama4", llama4, "Llama 4 Scout and Maverick, text only")                \
  X("mistral3", mistral3, "Ministral 3, Devstral 2")                          \
  X("mistral4", deepseek2, "Mistral Small 4")                                 \
  X("smollm3", smollm3, "SmolLM3")                                            \
  X("arcee", arcee, "AFM-4.5B")                                               \
  X("internlm2", plain_llama, "InternLM 2")                                   \
  X("xverse", plain_llama, "XVERSE")                                          \
  X("ernie4_5", plain_llama, "ERNIE 4.5 0.3B")                                \
  X("ernie4_5-moe", ernie4_5_moe, "ERNIE 4.5 with experts")                   \
  X("paddleocr", qwen2, "PaddleOCR-VL, text only")                            \
  X("qwen", qwen, "Qwen 1")                                                   \
  X("qwen2", qwen2, "Qwen 1.5, 2 and 2.5")                                    \
  X("qwen2moe", qwen2moe, "Qwen 1.5 and 2 with experts")                      \
  X("qwen2vl", qwen2, "Qwen2-VL and 2.5-VL, text only")                       \
  X("qwen3", qwen3, "Qwen3, Qwen3-Embedding, Qwen3-Reranker")                 \
  X("qwen3moe", qwen3moe, "Qwen3 with experts")                               \
  X("qwen3vl", qwen3, "Qwen3-VL, text only")                                  \
  X("qwen3vlmoe", qwen3moe, "Qwen3-VL with experts, text only")               \
  X("qwen3next", qwen3next, "Qwen3-Next")                                     \
  X("qwen35", qwen35, "Qwen3.5, 3.6 and 3.8")                                 \
  X("qwen35moe", qwen35moe, "the same with experts")                          \
  X("seed_oss", seed_oss, "Seed-OSS")                                         \
  X("pangu-embedded", qwen2, "openPangu Embedded")                            \
  X("mellum", mellum, "Mellum 2")                                             \
  X("dots1", dots1, "dots.llm1")                                              \
  X("gemma", gemma, "Gemma 1, CodeGemma")                                     \
  X("gemma2", gemma2, "Gemma 2")                                              \
  X("gemma3", gemma3, "Gemma 3, text only")                                   \
  X("gemma4", gemma4, "Gemma 4 in all sizes, text only")                      \
  X("gpt-oss", gpt_oss, "gpt-oss")                                            \
  X("muse-glimmer", muse_glimmer, "Muse Glimmer")                             \
  X("lfm2", lfm2, "LFM2")                                                     \
  X("lfm2moe", lfm2moe, "LFM2 with experts")                                  \
  X("lfm3", lfm3, "LFM3")                                                     \
  X("mamba2", mamba2, "Mamba-2, Codestral Mamba")                             \
  X("granite", granite, "Granite 3, and 4 without Mamba layers")              \
  X("granitemoe", granite, "Granite 3 with experts")                          \
  X("granitehybrid", granitehybrid, "Granite 4 H")                            \
  X("minicpm", minicpm, "MiniCPM 1, 2 and 4")                                 \
  X("nemotron", nemotron, "Nemotron-4, Minitron")                             \
  X("nemotron_h", nemotron_h, "Nemotron-H, Nemotron Nano 2")                  \
  X("nemotron_h_moe", nemotron_h, "Nemotron 3")                               \
  X("deepseek", deepseek, "DeepSeekMoE")                                      \
  X("deepseek2", deepseek2, "DeepSeek V2, V3 and R1, GLM-4.7-Flash, Kimi K2") \
  X("bailingmoe", deepseek, "Ling")                                           \
  X("bailingmoe2", bailingmoe2, "Ling 2")                                     \
  X("minimax-m2", minimax_m2, "MiniMax-M2")                                   \
  X("chatglm", chatglm, "ChatGLM 3, GLM-4 9B")                                \
  X("glm4", glm4, "GLM-4 0414")                                               \
  X("glm4moe", glm4moe, "GLM-4.5, 4.6 and 4.7")                               \
  X("hunyuan-dense", hunyuan, "Hunyuan, Hunyuan-MT")                          \
  X("hunyuan_vl", hunyuan, "HunyuanOCR, text only")                           \
  X("hunyuan-moe", hunyuan_moe, "Hunyuan-A13B")                               \
  X("maincoder", maincoder, "Maincoder")                                      \
  X("exaone", qwen2, "EXAONE 3")                                              \
  X("exaone4", exaone4, "EXAONE 4")                                           \
  X("exaone-moe", exaone_moe, "K-EXAONE")                                     \
  X("olmo", olmo, "OLMo 1")                                                   \
  X("olmo2", olmo2, "OLMo 2 and 3")                                           \
  X("olmoe", olmoe, "OLMoE")                                                  \
  X("command-r", command_r, "Command R and R+, Aya")                          \
  X("cohere2", cohere2, "Command R7B and A")                                  \
  X("phi2", phi2, "Phi-1.5 and 2")                                            \
  X("phi3", phi3, "Phi-3, 3.5 and 4")                                         \
  X("gpt2", gpt2, "GPT-2")                                                    \
  X("starcoder", gpt2, "StarCoder")                                           \
  X("starcoder2", starcoder2, "StarCoder2")                                   \
  X("codeshell", starcoder2, "CodeShell")                                     \
  X("gptneox", gptneox, "GPT-NeoX, Pythia")                                   \
  X("falcon", falcon, "Falcon 7B to 180B")                                    \
  X("stablelm", stablelm, "StableLM 2")                                       \
  X("orion", orion, "Orion")                                                  \
  X("plamo", plamo, "PLaMo 1")                                                \
  X("dbrx", dbrx, "DBRX")                                                     \
  X("bloom", bloom, "BLOOM")                                                  \
  X("mpt", mpt, "MPT")                                                        \
  X("jais", jais, "Jais")                                                     \
  X("jais2", nemotron, "Jais 2")                                              \
  X("bert", bert, "BERT and XLM-R: embedding models and cross-encoders")      \
  X("nomic-bert", nomic_bert, "nomic-embed-text")                             \
  X("modern-bert", modern_bert, "ModernBERT: embedding models and rerankers") \
  X("gemma-embedding", gemma_embedding, "EmbeddingGemma")

namespace packlane::models {

// NOLINTBEGIN(readability-redundant-declaration): some architectures share a function.
#define PACKLANE_DECLARE(architecture, name, published) Description describe_##name(Keys& keys);
PACKLANE_FAMILIES(PACKLANE_DECLARE)
#undef PACKLANE_DECLARE
// NOLINTEND(readability-redundant-declaration)

struct Family {
  std::string_view architecture;
  Description (*describe)(Keys& keys);
  std::string_view models;
};

#define PACKLANE_LIST(architecture, name, published) {architecture, describe_##name, published},
inline constexpr Family kFamilies[] = {PACKLANE_FAMILIES(PACKLANE_LIST)};
#undef PACKLANE_LIST

}  // namespace packlane::models
