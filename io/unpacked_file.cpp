#include "io/unpacked_file.h"

#include <algorithm>

#define ZLIB_CONST
#include <zlib.h>
#include <zstd.h>

#include "core/check.h"

namespace braid {

class UnpackedFile::Codec {
 public:
  explicit Codec(std::string_view name) : name(name) {}
  Codec(const Codec&) = delete;
  Codec& operator=(const Codec&) = delete;
  virtual ~Codec() = default;

  /// Unpacks some of `packed` into `room`, and shortens both. Returns what is wrong with the data, or null.
  virtual const char* step(std::string_view& packed, std::span<char>& room) = 0;

  std::string_view name;
  bool in_frame = false;
};

namespace {

constexpr int64_t packed_block_bytes = 64 << 10;

bool is_gzip(std::string_view head) { return head.starts_with("\x1F\x8B\x08"); }

// pzstd starts a file with a skippable frame, which has any of 16 magic numbers.
bool is_zstd(std::string_view head) {
  return head.starts_with("\x28\xB5\x2F\xFD") ||
         (head.size() >= 4 && (head[0] & 0xF0) == 0x50 && head.substr(1, 3) == "\x2A\x4D\x18");
}

// gzread() would take a member whose header is damaged for the end of the file, and lose all after it in silence.
class Gzip final : public UnpackedFile::Codec {
 public:
  Gzip() : Codec("gzip") {
    if (inflateInit2(&stream_, 16 + MAX_WBITS) != Z_OK) throw std::bad_alloc();  // 16 asks for gzip's framing
  }
  ~Gzip() override { inflateEnd(&stream_); }

  const char* step(std::string_view& packed, std::span<char>& room) override {
    if (!in_frame && packed.starts_with('\0')) {  // padding, as tapes and tar leave it
      packed.remove_prefix(1);
      return nullptr;
    }
    stream_.next_in = reinterpret_cast<const Bytef*>(packed.data());
    stream_.avail_in = static_cast<uInt>(packed.size());
    stream_.next_out = reinterpret_cast<Bytef*>(room.data());
    stream_.avail_out = static_cast<uInt>(room.size());
    const int status = inflate(&stream_, Z_NO_FLUSH);
    packed.remove_prefix(packed.size() - stream_.avail_in);
    room = room.last(stream_.avail_out);
    in_frame = status != Z_STREAM_END;
    if (!in_frame) inflateReset(&stream_);
    if (status >= 0 || status == Z_BUF_ERROR) return nullptr;
    return stream_.msg != nullptr ? stream_.msg : zError(status);
  }

 private:
  z_stream stream_{};
};

class Zstd final : public UnpackedFile::Codec {
 public:
  Zstd() : Codec("zstd") {
    if (context_ == nullptr) throw std::bad_alloc();
    // Large corpora are published with --long=31, whose window the default limit refuses.
    ZSTD_DCtx_setParameter(context_, ZSTD_d_windowLogMax, ZSTD_dParam_getBounds(ZSTD_d_windowLogMax).upperBound);
  }
  ~Zstd() override { ZSTD_freeDCtx(context_); }

  const char* step(std::string_view& packed, std::span<char>& room) override {
    ZSTD_inBuffer from{packed.data(), packed.size(), 0};
    ZSTD_outBuffer to{room.data(), room.size(), 0};
    const size_t status = ZSTD_decompressStream(context_, &to, &from);
    packed.remove_prefix(from.pos);
    room = room.subspan(to.pos);
    in_frame = status != 0;
    return ZSTD_isError(status) ? ZSTD_getErrorName(status) : nullptr;
  }

 private:
  ZSTD_DCtx* context_ = ZSTD_createDCtx();
};

}  // namespace

bool is_compressed(std::string_view head) { return is_gzip(head) || is_zstd(head); }

UnpackedFile::UnpackedFile(const std::filesystem::path& path) : file_(File::open(path)) {
  read_stored(block_, 4);
  if (is_gzip(block_)) codec_ = std::make_unique<Gzip>();
  if (is_zstd(block_)) codec_ = std::make_unique<Zstd>();
  offset_ = 0;
}

UnpackedFile::~UnpackedFile() = default;

bool UnpackedFile::read(std::string& bytes, int64_t count) {
  const size_t kept = bytes.size();
  if (!compressed()) {
    read_stored(bytes, count);
    return bytes.size() == kept + count;
  }
  bytes.resize(kept + count);
  std::span<char> room = std::span(bytes).subspan(kept);
  while (!room.empty()) {
    if (packed_.empty()) {
      block_.clear();
      read_stored(block_, packed_block_bytes);
      packed_ = block_;
    }
    if (packed_.empty() && !codec_->in_frame) break;
    const size_t before = packed_.size() + room.size();
    const char* fault = codec_->step(packed_, room);
    if (fault == nullptr && codec_->in_frame && packed_.size() + room.size() == before) {
      fault = "unexpected end of file";
    }
    if (fault != nullptr) {
      fail<DataError>("{}: {}; the {} data is truncated or damaged, so copy or write it again", path().string(), fault,
                      codec_->name);
    }
  }
  bytes.resize(bytes.size() - room.size());
  return room.empty();
}

void UnpackedFile::read_stored(std::string& bytes, int64_t count) {
  const size_t kept = bytes.size();
  bytes.resize(kept + std::clamp<int64_t>(file_.size() - offset_, 0, count));
  file_.read(offset_, std::as_writable_bytes(std::span(bytes).subspan(kept)));
  offset_ += static_cast<int64_t>(bytes.size() - kept);
}

}  // namespace braid
