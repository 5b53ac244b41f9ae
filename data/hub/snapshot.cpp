#include "data/hub/snapshot.h"

#include <cerrno>
#include <fstream>

#include "core/check.h"
#include "io/folders.h"

namespace braid::hub {
namespace {

namespace fs = std::filesystem;

/// What the caller's progress callback threw. It must end the work, and so is kept apart from the hub's failures, which
/// the cache may make up for.
struct Interruption {
  std::exception_ptr cause;
};

OnDataProgress interrupting(const OnDataProgress& progress) {
  return [progress](const DataProgress& now) {
    try {
      if (progress) progress(now);
    } catch (...) {
      throw Interruption{std::current_exception()};
    }
  };
}

template <class Action>
void interruptible(const Action& action) {
  try {
    action();
  } catch (const Interruption& interruption) {
    std::rethrow_exception(interruption.cause);
  }
}

/// A blob on its way. Bytes go to their own places and the file is never cut, so it is a true start of the blob
/// whenever the process is killed, and also if locks do not reach from one machine to another.
class PartialBlob {
 public:
  explicit PartialBlob(const fs::path& path)
      : file_(File::extend(path)), stream_(path, std::ios::in | std::ios::out | std::ios::binary) {}

  int64_t size() const { return file_.size(); }

  void write(int64_t offset, std::string_view bytes) {
    if (stream_.seekp(offset) << bytes << std::flush) return;
    fail<Error>("{}: cannot write: {}. Make room, or move the cache with HF_HUB_CACHE.", file_.path().string(),
                std::generic_category().message(errno));
  }

  void flush() { file_.flush(); }

 private:
  File file_;  // which can only append
  std::fstream stream_;
};

}  // namespace

HubAddress parse_address(const std::string& text) {
  try {
    return HubAddress::parse(text);
  } catch (const ConfigError& error) {
    fail<ConfigError>("the address {}", error.what());
  }
}

Snapshot::Snapshot(HubAddress address, const OnDataProgress& progress, const Settings& settings)
    : address_(std::move(address)),
      progress_(interrupting(progress)),
      client_(settings, progress_),
      cache_(settings, address_),
      is_offline_(settings.offline) {
  interruptible([&] {
    const bool was_pinned = !address_.commit.empty();
    if (!was_pinned) pin();
    list();
    if (!was_pinned) cache_.write_ref(address_.revision, address_.commit);
  });
}

// As in the Python client, the cache also stands in after a refusal, so a gated model outlasts its token.
void Snapshot::pin() {
  const std::optional<std::string> remembered = cache_.read_ref(address_.revision);
  try {
    address_.commit = client_.resolve(address_, remembered ? Retry::never : Retry::always);
  } catch (const NoSuchRevision&) {
    throw;
  } catch (const Error&) {
    if (!remembered) throw;
    address_.commit = *remembered;
  }
}

void Snapshot::list() {
  const std::string& commit = address_.commit;
  std::optional<Listing> listing = cache_.read_listing(commit);
  std::optional<File> lock;
  if (!listing && !is_offline_ && cache_.is_writable()) {
    lock = cache_.lock(commit, [&] { progress_({}); });
    listing = cache_.read_listing(commit);
  }
  if (listing) {
    files_ = std::move(*listing);
    return;
  }
  files_ = cache_.list_snapshot(commit);
  try {
    files_ = client_.list(address_, files_.empty() ? Retry::always : Retry::if_answered);
    cache_.write_listing(commit, files_);
  } catch (const Error&) {
    if (files_.empty()) throw;
    why_unlisted_ = std::current_exception();
  }
}

void Snapshot::require_listing() const {
  if (why_unlisted_) std::rethrow_exception(why_unlisted_);
}

fs::path Snapshot::path_of(const std::string& name) const {
  return name.empty() ? cache_.snapshot(address_.commit) : cache_.snapshot(address_.commit) / name;
}

fs::path Snapshot::real_path_of(const std::string& name) const {
  return fs::weakly_canonical(is_cached(name) ? path_of(name) : cache_.blob(files_.at(name)));
}

bool Snapshot::is_cached(const std::string& name) const { return size_on_disk(path_of(name)) == files_.at(name).size; }

void Snapshot::fetch(std::span<const std::string> names) {
  interruptible([&] { fetch_missing(names, Retry::always); });
}

void Snapshot::fetch_if_possible(std::span<const std::string> names) {
  interruptible([&] {
    try {
      fetch_missing(names, Retry::if_answered);
    } catch (const Error&) {
      return;  // the next start tries again
    }
  });
}

void Snapshot::fetch_missing(std::span<const std::string> names, Retry retry) {
  std::vector<std::string> missing;
  DataProgress all{"downloading"};
  for (const std::string& name : names) {
    if (is_cached(name)) continue;
    missing.push_back(name);
    require<DataError>(!__builtin_add_overflow(all.total, files_.at(name).size, &all.total),
                       "{}: the hub lists impossible sizes", address_.text());
  }
  if (missing.empty()) return;
  require_listing();
  for (const std::string& name : missing) {
    const ListedFile& file = files_.at(name);
    // The bar stops short of its end until the last file has been checked.
    const auto report = [&](int64_t bytes) {
      progress_({all.task, std::max<int64_t>(0, std::min(all.done + bytes, all.total - 1)), all.total});
    };
    if (size_on_disk(cache_.blob(file)) != file.size) client_.require_online(address_.with_path(name));
    const File lock = cache_.lock(file.etag(), [&] {
      report(std::max({int64_t{0}, size_on_disk(cache_.partial_blob(file)), size_on_disk(cache_.blob(file))}));
    });
    if (!is_cached(name) && size_on_disk(cache_.blob(file)) != file.size) download(name, retry, report);
    cache_.link(address_.commit, name, file);
    all.done += file.size;
  }
  progress_(all);
}

// What an earlier download left may be the damaged part, so wrong content gets a second attempt, from the start.
void Snapshot::download(const std::string& name, Retry retry, const std::function<void(int64_t)>& report) {
  const ListedFile& file = files_.at(name);
  const HubAddress source = address_.with_path(name);
  const fs::path path = cache_.partial_blob(file);
  make_folders(path.parent_path());
  for (int attempt = 0; attempt < 2; ++attempt) {
    PartialBlob partial(path);
    int64_t bytes = partial.size();
    const auto on_wait = [&] { report(bytes); };
    const auto store = [&](int64_t offset, std::string_view more) {
      require<Error>(offset + std::ssize(more) <= file.size, "{}: the server sends more than its {} bytes",
                     source.text(), file.size);
      partial.write(offset, more);
      bytes = std::max(bytes, offset + std::ssize(more));
    };
    if (bytes < file.size) client_.download(source, bytes, retry, store, on_wait);
    partial.flush();
    if (size_on_disk(cache_.blob(file)) == file.size) return;  // a process that no lock kept out was first
    std::error_code shown_by_link;
    if (has_content(path, file, on_wait)) return fs::rename(path, cache_.blob(file), shown_by_link);
    remove_tree(path);
  }
  fail<Error>(
      "{}: the download twice did not match the size and checksum that the hub lists, and was removed. A proxy or a "
      "mirror may be changing it.",
      source.text());
}

}  // namespace braid::hub
