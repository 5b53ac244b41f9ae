#pragma once

#include <dlfcn.h>

#include "core/check.h"

namespace braid::hub {

/// A shared library that is loaded on first use, and stays. Linking libcurl would load some thirty libraries into every
/// process that Braid starts, and few of those ever download anything.
class SystemLibrary {
 public:
  explicit SystemLibrary(const char* name) : name_(name), handle_(dlopen(name, RTLD_NOW | RTLD_LOCAL)) {
    if (handle_ == nullptr) fail<Error>("hf:// needs {}, which cannot be loaded: {}; install it", name, dlerror());
  }

  template <class Function>
  Function* find(const char* function) const {
    void* const address = dlsym(handle_, function);
    require<Error>(address != nullptr, "{} lacks {}; install a newer one", name_, function);
    return reinterpret_cast<Function*>(address);
  }

 private:
  const char* name_;
  void* handle_;
};

/// In a class derived from SystemLibrary, declares a member with the name and type of one of the library's functions.
#define BRAID_IMPORT(function) decltype(::function)* const function = find<decltype(::function)>(#function)

}  // namespace braid::hub
