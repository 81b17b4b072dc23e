// Compiles a small quantized image classifier: own_network FOLDER [TARGET]
//
// It writes the module into FOLDER, and prints the commands that compile and run it, then the
// result to expect.
#include <packlane/packlane.h>

#include <fstream>
#include <iostream>
#include <random>

namespace {

using namespace packlane;

Tensor noise(const Shape& shape, float limit) {
  static std::mt19937 engine(1);
  std::uniform_real_distribution<float> distribution(-limit, limit);
  std::vector<float> values(element_count(shape));
  for (float& value : values) {
    value = distribution(engine);
  }
  return {shape, std::move(values)};
}

struct Classifier {
  // A weight's name is its key in the archive.
  Tensor filters = noise({8, 1, 3, 3}, 0.5F).named("conv.weight");
  Tensor hidden = quantize(noise({64, 128}, 0.2F), find_format("Q8_0")).named("hidden.weight");
  Tensor bias = noise({64}, 0.1F).named("hidden.bias");
  Tensor output = quantize(noise({10, 64}, 0.4F), find_format("Q8_0")).named("output.weight");

  /// The same code computes at once, or is recorded while a Trace is alive.
  Tensor operator()(const Tensor& image) const {
    Tensor x = relu(conv2d(image, filters, {.padding = {1, 1}}));
    x = max_pool2d(x, {2, 2}, {.stride = {2, 2}});
    x = gelu(linear(reshape(x, {1, -1}), hidden, bias));
    return softmax(linear(x, output));
  }
};

void print_commands(const std::string& folder, const Target& target,
                    const StableHloModule& module) {
  std::cout << "cd " << shell_word(folder) << '\n'
            << iree_compile_command(target, module)
            << "\niree-run-module --module=model.vmfb --parameters=model=model.irpa"
            << " --device="
            << (target.device == "cpu"    ? "local-task"
                : target.device == "rocm" ? "hip"
                                          : target.device)
            << " --function=classify --input=1x1x8x8xf32=@image.bin\n";
}

void write_example(const std::string& folder, const Target& target) {
  const Classifier classifier;
  const Tensor image = noise({1, 1, 8, 8}, 1);

  Trace trace("classify");
  const Tape tape = trace.finish({classifier(trace.input({image.shape()}))});
  const ResolvedComputeGraph resolved = dag_pipeline_for(target).run(build_graph(tape));
  // These weights are decoded on every call. `refuse_expansions` would make that an error.
  for (const Expansion& expansion : find_expansions(resolved.graph())) {
    std::cerr << "note: " << to_string(expansion) << '\n';
  }
  const StableHloModule module = emit_module({resolved});
  write_module(module, folder);

  const std::vector<float> pixels = image.to_floats();
  std::ofstream(folder + "/image.bin", std::ios::binary)
      .write(reinterpret_cast<const char*>(pixels.data()), pixels.size() * sizeof(float));

  print_commands(folder, target, module);
  std::cout << "# eager result:";
  for (const float probability : classifier(image).to_floats()) {
    std::cout << ' ' << probability;
  }
  std::cout << '\n';
}

}  // namespace

int main(int argc, char** argv) {
  if (argc < 2 || argc > 3) {
    std::cerr << "usage: own_network FOLDER [TARGET]\n";
    return 2;
  }
  try {
    write_example(argv[1], TargetOptimizers::find(argc > 2 ? argv[2] : "host"));
  } catch (const Error& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
  return 0;
}
