// Exports a GGUF model as a bundle of StableHLO, a parameter archive and a manifest, with no
// Python.
//
//   export_gguf MODEL.gguf FOLDER
#include <packlane/packlane.h>

#include <iostream>
#include <string>
#include <vector>

int main(int argc, char** argv) {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  if (arguments.size() != 2) {
    std::cerr << "usage: export_gguf MODEL.gguf FOLDER\n";
    return 2;
  }
  try {
    const packlane::GgufFile file(arguments[0]);
    const packlane::CompiledModel model = packlane::compile_model(file);
    for (const std::string& line : model.report) {
      std::cerr << "note: " << line << "\n";
    }
    packlane::write_bundle(model, file, arguments[1]);

    std::cerr << "Wrote the bundle. In " << arguments[1] << ", compile with:\n";
    std::cout << packlane::iree_compile_command(model.target, model.module) << "\n";
  } catch (const packlane::Error& error) {
    std::cerr << "error: " << error.what() << "\n";
    return 1;
  }
}
