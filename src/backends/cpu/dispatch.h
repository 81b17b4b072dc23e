#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "packlane/hlo/emitter.h"

namespace packlane {

/// The most that a workgroup keeps on its stack. IREE's workers have 128 KiB.
inline constexpr int64_t kMaxScratchBytes = int64_t{60} * 1024;

/// Asks the device once how many workers it has. Being immutable, the answer can size dispatches
/// without stopping IREE from recording each function's commands only once.
inline constexpr std::string_view kWorkerCountDefinition =
    R"(  util.global private @packlane.workers : index
  util.initializer {
    %first = arith.constant 0 : index
    %device = hal.devices.get %first : !hal.device
    %known, %workers = hal.device.query<%device : !hal.device> key("hal.dispatch" :: "concurrency") : i1, index = 1 : index
    util.global.store %workers, @packlane.workers : index
    util.return
  }
)";

/// One `flow.dispatch` whose workgroups each make the same calls to kernels (kernels/abi/abi.h).
/// Equal dispatches share their executable.
class Dispatch {
 public:
  /// A value inside the executable: an address or a size, unless it is a float.
  struct Argument {
    std::string name;
    std::string_view type = "index";
  };

  explicit Dispatch(ConversionContext& context) : context_(context) {}

  /// The address of a tensor, or null.
  Argument read(const std::optional<SsaValue>& tensor);
  /// The address of a new result.
  Argument write(const TensorSpec& result);
  /// The address of a tensor that becomes a result where it lies.
  Argument update(const SsaValue& tensor);
  /// The address of memory that each workgroup has to itself.
  Argument scratch(int64_t bytes);
  /// The address that many bytes further on.
  Argument advanced(const Argument& address, int64_t bytes);
  Argument number(int64_t value);
  Argument real(double value);

  /// Calls `function`, which is in the named kernel object.
  void call(const std::string& object, const std::string& function,
            const std::vector<Argument>& arguments);
  /// The same, with the workgroup and the number of workgroups as the last arguments.
  void call_share(const std::string& object, const std::string& function,
                  std::vector<Argument> arguments);

  /// Writes the dispatch. Gives the results in the order of the calls to `write` and `update`.
  SsaValues emit(std::string_view stem, int64_t groups_per_worker,
                 const std::optional<KernelWork>& work = std::nullopt);

 private:
  Argument define(std::string_view operation, std::string_view type = "index");
  Argument address_of(const std::string& binding);
  std::string executable(const std::string& name, int64_t groups_per_worker);

  ConversionContext& context_;
  SsaValues operands_;
  TensorSpecs results_;
  /// For each result, its type, or the operand that it is tied to.
  std::vector<std::string> result_types_;
  size_t new_results_ = 0;
  size_t values_ = 0;
  std::set<std::string> objects_;
  std::set<std::string> declarations_;
  std::map<int64_t, Argument> numbers_;
  std::string body_;
};

}  // namespace packlane
