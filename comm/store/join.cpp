// World::from_environment() is apart from the rest of World, since it alone needs the server.

#include <braid/comm/world.h>
#include <braid/core/host.h>
#include "comm/store/environment.h"
#include "comm/store/server.h"
#include "comm/store/store.h"
#include "core/check.h"

namespace braid {
namespace {

/// Rank 0's connection together with the server, which stays until the other ranks are done with it.
class Host {
 public:
  explicit Host(const Post& post)
      : server_(listen(post.store), post.size), store_(std::in_place, post.store, post.rank, post.size) {}
  Host(const Host&) = delete;
  Host& operator=(const Host&) = delete;
  ~Host() {
    const Seconds timeout = store_->timeout();
    store_.reset();
    server_.see_off(timeout);
  }

  Store* store() { return &*store_; }

 private:
  static Listener listen(const StoreAddress& address) try {
    return Listener::at(address);
  } catch (const CommError& error) {
    fail<CommError>("rank 0 on {} is to host the job's store, but {}. {}", host_name(), error.what(),
                    address.is_local() ? "Another job with this id may be running, or another user has taken the name"
                                       : fmt::format("MASTER_ADDR names its host, and {} its port", port_variable));
  }

  StoreServer server_;
  std::optional<Store> store_;
};

std::shared_ptr<Store> host(const Post& post) {
  const auto host = std::make_shared<Host>(post);
  return {host, host->store()};
}

// Rank 0 may be yet to start, or still be in the job's previous program, whose store turns this rank away.
std::shared_ptr<Store> visit(const Post& post) {
  for (Stopwatch wait;; std::this_thread::sleep_for(heartbeat_period)) {
    try {
      return std::make_shared<Store>(post.store, post.rank, post.size, default_timeout);
    } catch (const Store::TurnedAway&) {
      if (wait.elapsed() > default_timeout) throw;
    } catch (const CommError& error) {
      fail<CommError>("rank {} on {} cannot join the store that rank 0 hosts: {}", post.rank, host_name(),
                      error.what());
    }
  }
}

}  // namespace

std::optional<World> World::from_environment() {
  const std::optional<Post> post = find_post();
  if (!post) return std::nullopt;
  std::shared_ptr<Store> store = post->supervised  ? std::make_shared<Store>(post->store, post->rank, post->size)
                                 : post->rank == 0 ? host(*post)
                                                   : visit(*post);
  return World(std::move(store), post->local_rank, post->local_size);
}

}  // namespace braid
