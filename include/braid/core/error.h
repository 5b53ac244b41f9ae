#pragma once

#include <stdexcept>

namespace braid {

/// The base of everything that Braid throws. A message names the cause and, where there is one, the remedy.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A setting is malformed or impossible.
class ConfigError : public Error {
 public:
  using Error::Error;
};

/// An input file is missing, damaged or does not fit the model.
class DataError : public Error {
 public:
  using Error::Error;
};

/// A peer died, froze or made another call than this rank.
class CommError : public Error {
 public:
  using Error::Error;
};

/// A device is unusable, failed or is out of memory.
class DeviceError : public Error {
 public:
  using Error::Error;
};

/// Calling code broke a function's contract.
class Bug : public Error {
 public:
  using Error::Error;
};

/// The status that a program ends with after `error`: 2 for bad configuration or input, else 1.
inline int exit_status(const std::exception& error) {
  return dynamic_cast<const ConfigError*>(&error) || dynamic_cast<const DataError*>(&error) ? 2 : 1;
}

}  // namespace braid
