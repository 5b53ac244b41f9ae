#include "comm/store/handshake.h"

#include <atomic>

#include <sys/socket.h>

#include "tests/comm/home.h"
#include "tests/comm/processes.h"
#include "tests/support/errors.h"

namespace braid::test {
namespace {

/// Serves an acceptor from a thread, and counts whom it admits.
class Porter {
 public:
  explicit Porter(Listener listener) : acceptor_(std::move(listener)) {}
  const StoreAddress& address() const { return acceptor_.address(); }
  int admitted() const { return admitted_; }

 private:
  Acceptor acceptor_;
  std::atomic<int> admitted_ = 0;
  std::jthread thread_{[this](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      std::vector<pollfd> events = acceptor_.events();
      wait_for_events(events, Seconds(0.01));
      admitted_ += static_cast<int>(acceptor_.admit().size());
    }
  }};
};

StoreMessage next_message(Connection& connection) {
  std::optional<StoreMessage> message;
  EXPECT_TRUE(eventually([&] { return connection.transfer(), (message = connection.receive()).has_value(); }));
  return message.value();
}

constexpr Seconds patience{20};

class Handshake : public testing::Test {
 protected:
  static Listener on_loopback() { return Listener::at({"127.0.0.1", 0, random_id()}); }

  TemporaryHome home_;
};

TEST_F(Handshake, APortIsNeverWithoutASecret) {
  const Porter porter(on_loopback());
  connect_authenticated(porter.address(), patience);
  const TemporaryHome another;
  EXPECT_TRUE(throws<AuthenticationError>([&] { connect_authenticated(porter.address(), patience); },
                                          {"another secret", (another / secret_file).string(), "scp -p"}));
  unsetenv("HOME");
  EXPECT_TRUE(throws<ConfigError>([&] { connect_authenticated(porter.address(), patience); }, {"needs a secret"}));
  EXPECT_TRUE(throws<ConfigError>([&] { Acceptor{on_loopback()}; }, {"needs a secret"}));
}

TEST_F(Handshake, AUnixSocketNeedsNoSecretButTheId) {
  unsetenv("HOME");
  const Porter porter(Listener::local());
  StoreAddress address = StoreAddress::parse(porter.address().text());
  connect_authenticated(address, patience);
  address.job += "x";
  EXPECT_TRUE(throws<AuthenticationError>([&] { connect_authenticated(address, patience); }, {"another job"}));
  EXPECT_EQ(porter.admitted(), 1);
}

TEST_F(Handshake, LaterMessagesCanBeNeitherReadNorRepeated) {
  Acceptor acceptor(on_loopback());
  std::optional<Connection> peer;
  std::jthread visit([&] { peer = connect_authenticated(acceptor.address(), patience); });
  std::vector<Connection> admitted;
  ASSERT_TRUE(eventually([&] { return !(admitted = acceptor.admit()).empty(); }));
  visit.join();

  peer->send({StoreMessage::Type::gather, {}, {"the plans"}});
  std::string wire(1000, '\0');
  ssize_t count = 0;
  ASSERT_TRUE(eventually([&] { return (count = recv(admitted[0].socket().get(), wire.data(), 1000, MSG_PEEK)) > 0; }));
  EXPECT_EQ(wire.find("plans"), wire.npos);
  EXPECT_EQ(next_message(admitted[0]).texts.at(0), "the plans");
  ASSERT_EQ(send(peer->socket().get(), wire.data(), count, 0), count);
  EXPECT_TRUE(throws<CommError>([&] { next_message(admitted[0]); }, {"forged"}));
}

TEST_F(Handshake, AdmitsOnlyThoseWithTheIdAndTheSecret) {
  setenv(secret_variable, "open sesame, if you please", 1);
  const Porter porter(on_loopback());
  connect_authenticated(porter.address(), patience);
  StoreAddress other = porter.address();
  other.job += "x";
  EXPECT_TRUE(throws<AuthenticationError>([&] { connect_authenticated(other, patience); }, {"another job"}));
  setenv(secret_variable, "open barley, if you please", 1);
  EXPECT_TRUE(
      throws<AuthenticationError>([&] { connect_authenticated(porter.address(), patience); }, {secret_variable}));
  unsetenv(secret_variable);
  EXPECT_TRUE(
      throws<AuthenticationError>([&] { connect_authenticated(porter.address(), patience); }, {secret_variable}));
  EXPECT_EQ(porter.admitted(), 1);
}

TEST_F(Handshake, AResponseShowsNoSecretAndWorksOnNoOtherConnection) {
  setenv(secret_variable, "open sesame, if you please", 1);
  const Porter porter(on_loopback());
  Connection first(connect_to(porter.address(), patience));
  Connection second(connect_to(porter.address(), patience));

  // The test stands between a peer and the acceptor, and then answers in the acceptor's place.
  const Listener relay = Listener::at({"127.0.0.1", 0, porter.address().job});
  const std::jthread peer([&] { EXPECT_THROW(connect_authenticated(relay.address, patience), AuthenticationError); });
  int socket = -1;
  ASSERT_TRUE(eventually([&] { return (socket = accept4(relay.socket.get(), nullptr, nullptr, SOCK_NONBLOCK)) >= 0; }));
  Connection to_peer(Descriptor(socket, "accept"));
  const StoreMessage challenge = next_message(first);
  to_peer.send(challenge);
  const StoreMessage response = next_message(to_peer);
  for (const std::string& text : response.texts) {
    EXPECT_EQ(text.find("sesame"), text.npos);
    EXPECT_EQ(text.find(porter.address().job), text.npos);
  }
  to_peer.send({StoreMessage::Type::verdict, challenge.numbers, {response.texts.at(1)}});

  next_message(second);
  second.send(response);
  EXPECT_EQ(next_message(second).texts.at(0), "");
  first.send(response);
  EXPECT_NE(next_message(first).texts.at(0), "");
}

TEST_F(Handshake, DropsALongMessageAndIsNotBlockedBySilentPeers) {
  const Porter porter(on_loopback());
  Connection talker(connect_to(porter.address(), patience));
  talker.send({StoreMessage::Type::response, {}, {std::string(1000, 'x'), ""}});
  EXPECT_TRUE(eventually([&] { return talker.transfer(), !talker.open(); }));
  EXPECT_EQ(talker.receive()->type, StoreMessage::Type::challenge);
  EXPECT_FALSE(talker.receive());

  std::vector<Descriptor> silent(300);
  for (Descriptor& socket : silent) socket = connect_to(porter.address(), patience);
  connect_authenticated(porter.address(), patience);
  EXPECT_TRUE(eventually([&] { return porter.admitted() == 1; }));
}

TEST_F(Handshake, APeerWaitsForALateServerButNotForEver) {
  const StoreAddress address = on_loopback().address;
  EXPECT_TRUE(
      throws<CommError>([&] { connect_authenticated(address, Seconds(0.3)); }, {address.endpoint(), "refused"}));
  std::jthread peer([&] { EXPECT_NO_THROW(connect_authenticated(address, patience)); });
  std::this_thread::sleep_for(Seconds(0.2));
  const Porter porter(Listener::at(address));
  peer.join();
}

TEST_F(Handshake, AListenerTakesNamesAndBothFamilies) {
  for (const char* host : {"127.0.0.2", "localhost", "::1"}) {
    std::optional<Listener> listener = Listener::try_at({host, 0, "a/job:1"});
    if (!listener) GTEST_SKIP() << "this machine has no " << host;
    const Porter porter(std::move(*listener));
    const StoreAddress address = StoreAddress::parse(porter.address().text());
    EXPECT_EQ(address.host, host);
    const std::string peer = peer_address(connect_to(address, patience));
    EXPECT_TRUE(peer == host || address.host == "localhost") << peer;
    connect_authenticated(address, patience);
    EXPECT_FALSE(Listener::try_at(address));
    EXPECT_TRUE(throws<CommError>([&] { Listener::at(address); }, {address.endpoint(), "in use"}));
  }
}

}  // namespace
}  // namespace braid::test
