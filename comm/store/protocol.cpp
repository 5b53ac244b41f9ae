#include "comm/store/protocol.h"

#include <array>
#include <cerrno>

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sodium.h>
#include <sys/socket.h>

#include "core/check.h"

namespace braid {
namespace {

// A frame is the length of its body, and the body: the type and the counted lists of numbers and texts, in
// little-endian 64-bit words.
constexpr size_t word_bytes = 8;

void put_word(std::string& bytes, uint64_t word) {
  for (size_t index = 0; index < word_bytes; ++index) bytes.push_back(static_cast<char>(word >> (8 * index)));
}

std::string_view take_bytes(std::string_view& bytes, uint64_t count) {
  require<CommError>(count <= bytes.size(), "a message is cut short");
  const std::string_view taken = bytes.substr(0, count);
  bytes.remove_prefix(count);
  return taken;
}

uint64_t take_word(std::string_view& bytes) {
  const std::string_view taken = take_bytes(bytes, word_bytes);
  uint64_t word = 0;
  for (size_t index = 0; index < word_bytes; ++index) word |= uint64_t{uint8_t(taken[index])} << (8 * index);
  return word;
}

bool would_block() { return errno == EAGAIN || errno == EINTR; }

unsigned char* raw(std::string& bytes) { return reinterpret_cast<unsigned char*>(bytes.data()); }

std::string nonce_of(uint64_t message) {
  std::string nonce;
  put_word(nonce, message);
  nonce.resize(crypto_aead_chacha20poly1305_ietf_NPUBBYTES);
  return nonce;
}

}  // namespace

void Connection::Cipher::seal(std::string& body) {
  std::string nonce = nonce_of(messages++);
  const size_t length = body.size();
  body.resize(length + crypto_aead_chacha20poly1305_ietf_ABYTES);
  crypto_aead_chacha20poly1305_ietf_encrypt(raw(body), nullptr, raw(body), length, nullptr, 0, nullptr, raw(nonce),
                                            raw(key));
}

void Connection::Cipher::open(std::string& body) {
  std::string nonce = nonce_of(messages++);
  const int result = crypto_aead_chacha20poly1305_ietf_decrypt(raw(body), nullptr, nullptr, raw(body), body.size(),
                                                               nullptr, 0, raw(nonce), raw(key));
  require<CommError>(result == 0, "a message was forged, or changed on its way");
  body.resize(body.size() - crypto_aead_chacha20poly1305_ietf_ABYTES);
}

Connection::Connection(Descriptor socket) : socket_(std::move(socket)) {
  const int on = 1;
  setsockopt(socket_.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
}

pollfd Connection::event() const { return {socket_.get(), short(outgoing_.empty() ? POLLIN : POLLIN | POLLOUT), 0}; }

void Connection::transfer() {
  write();
  std::array<char, 65536> buffer;
  const ssize_t count = recv(socket_.get(), buffer.data(), buffer.size(), 0);
  if (count > 0) {
    incoming_.append(buffer.data(), count);
  } else if (count == 0 || !would_block()) {
    open_ = false;
  }
}

void Connection::write() {
  if (outgoing_.empty()) return;
  const ssize_t count = ::send(socket_.get(), outgoing_.data() + written_, outgoing_.size() - written_, MSG_NOSIGNAL);
  if (count < 0 && would_block()) return;
  // After an error the output is dropped. Reading finds the end, once it has passed on all that came before.
  written_ = count < 0 ? outgoing_.size() : written_ + count;
  if (written_ < outgoing_.size()) return;
  std::string().swap(outgoing_);
  written_ = 0;
}

void Connection::encrypt(std::string sending_key, std::string receiving_key) {
  sending_ = Cipher{std::move(sending_key)};
  receiving_ = Cipher{std::move(receiving_key)};
}

void Connection::send(const StoreMessage& message) {
  std::string body;
  put_word(body, static_cast<uint64_t>(message.type));
  put_word(body, message.numbers.size());
  for (const int64_t number : message.numbers) put_word(body, number);
  put_word(body, message.texts.size());
  for (const std::string& text : message.texts) {
    put_word(body, text.size());
    body += text;
  }
  if (sending_) sending_->seal(body);
  put_word(outgoing_, body.size());
  outgoing_ += body;
  write();
}

std::optional<StoreMessage> Connection::receive(uint64_t limit) {
  std::string_view rest = incoming_;
  if (rest.size() < word_bytes) return std::nullopt;
  const uint64_t length = take_word(rest);
  require<CommError>(length <= limit, "a message of {} bytes is too long", length);
  if (rest.size() < length) return std::nullopt;

  std::string body(rest.substr(0, length));
  if (receiving_) receiving_->open(body);
  std::string_view frame = body;
  StoreMessage message{static_cast<StoreMessage::Type>(take_word(frame))};
  for (uint64_t count = take_word(frame); count > 0; --count) message.numbers.push_back(int64_t(take_word(frame)));
  for (uint64_t count = take_word(frame); count > 0; --count) {
    const uint64_t size = take_word(frame);
    message.texts.emplace_back(take_bytes(frame, size));
  }
  incoming_.erase(0, word_bytes + length);
  if (incoming_.empty()) incoming_.shrink_to_fit();
  return message;
}

}  // namespace braid
