// Continues a prompt of token ids, with no Python and no compiler.
//
//   generate_tokens MODEL.gguf COUNT ID...
//
// `EagerModule` runs op by op, which is slow. On a device, a `Module` of one's own calls IREE, and
// `read_manifest` gives the manifest of the compiled bundle. The rest stays the same.
#include <packlane/packlane.h>

#include <iostream>
#include <string>
#include <vector>

int main(int argc, char** argv) {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  if (arguments.size() < 3) {
    std::cerr << "usage: generate_tokens MODEL.gguf COUNT ID...\n";
    return 2;
  }
  try {
    packlane::Request request = {
        .prompt = {}, .sampling = {.temperature = 0}, .max_tokens = std::stoi(arguments[1])};
    for (size_t i = 2; i < arguments.size(); ++i) {
      request.prompt.push_back(std::stoi(arguments[i]));
    }
    const packlane::GgufFile file(arguments[0]);
    packlane::EagerModule module(file,
                                 {.kernels = packlane::KernelChoice::kPortable, .context = 256});
    request.stop_tokens = module.manifest().stop_tokens();

    packlane::Session session(module.manifest(), module);
    packlane::Scheduler scheduler(session);
    scheduler.submit(request);
    while (!scheduler.is_idle()) {
      for (const packlane::Event& event : scheduler.step()) {
        if (event.error) {
          std::rethrow_exception(event.error);
        }
        if (event.token) {
          std::cout << *event.token << '\n' << std::flush;
        }
      }
    }
  } catch (const std::exception& error) {
    std::cerr << "error: " << error.what() << "\n";
    return 1;
  }
}
