// Registers an encoding that Packlane does not know, and compiles a product with it: own_format
// FOLDER
//
// It writes the module into FOLDER, and prints the commands that compile and run it.
#include <packlane/packlane.h>

#include <iostream>
#include <numeric>

namespace {

using namespace packlane;

/// A block is 8 values in 5 bytes: a divisor, then nibbles in order. Each nibble is a sign bit
/// above a 3-bit exponent. value = +-2^exponent / (divisor + 1)
Format powers_of_two() {
  const auto decode = [](const Blocks& blocks) {
    const Tensor nibbles = split_bits(blocks.bytes(1, 4), 4, 2, 1);
    const Tensor powers = (1 - 2 * (nibbles >> 3)) * (1 << (nibbles & 7));
    return cast(powers, DType::kF32) / cast(blocks.bytes(0, 1) + 1, DType::kF32);
  };
  return {.name = "Pow2",
          .encoding = TensorEncoding::blocks("Pow2", 8, 4, {{1, 1}, {4, 4}}),
          .decode = decode};
}

void write_example(const std::string& folder) {
  register_format(powers_of_two());

  // Three rows of two blocks. The bytes would usually come from a file.
  std::vector<uint8_t> bytes(30);
  std::iota(bytes.begin(), bytes.end(), 120);
  const TensorData data({3, 16}, find_encoding("Pow2"), SharedBytes::own(std::move(bytes)));
  const Tensor weight = Tensor(data).named("layer.weight");

  Trace trace("main");
  const Tape tape = trace.finish({linear(trace.input({{1, 16}}), weight)});
  // The decoder above becomes the StableHLO of the product, and the archive keeps the blocks.
  const Target target = TargetOptimizers::find("generic");
  const StableHloModule module = emit_module({dag_pipeline_for(target).run(build_graph(tape))});
  write_module(module, folder);

  std::cout << "cd " << shell_word(folder) << '\n'
            << iree_compile_command(target, module)
            << "\niree-run-module --module=model.vmfb --parameters=model=model.irpa"
               " --function=main --input=1x16xf32=1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16\n";
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) {
    std::cerr << "usage: own_format FOLDER\n";
    return 2;
  }
  try {
    write_example(argv[1]);
  } catch (const Error& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
  return 0;
}
