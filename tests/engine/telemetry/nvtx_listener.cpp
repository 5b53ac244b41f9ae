// Stands where Nsight Systems does: NVTX loads it from NVTX_INJECTION64_PATH. It writes a line to BRAID_NVTX_LOG for
// each range that begins or ends.

#include <cstdlib>
#include <fstream>

#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>

namespace {

int log_line(const char* line) {
  std::ofstream(std::getenv("BRAID_NVTX_LOG"), std::ios::app) << line << '\n';
  return 0;
}

int log_end() { return log_line("end"); }

}  // namespace

extern "C" int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t export_table) {
  const auto* callbacks = static_cast<const NvtxExportTableCallbacks*>(export_table(NVTX_ETID_CALLBACKS));
  NvtxFunctionTable functions = nullptr;
  unsigned count = 0;
  if (!callbacks->GetModuleFunctionTable(NVTX_CB_MODULE_CORE, &functions, &count)) return 0;
  *functions[NVTX_CBID_CORE_RangePushA] = reinterpret_cast<NvtxFunctionPointer>(log_line);
  *functions[NVTX_CBID_CORE_RangePop] = reinterpret_cast<NvtxFunctionPointer>(log_end);
  return 1;
}
