#pragma once

#include <csignal>
#include <cstdio>
#include <fstream>
#include <list>
#include <thread>

#include <gtest/gtest.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <braid/comm/world.h>
#include "comm/store/server.h"
#include "comm/store/store.h"
#include "tests/support/eventually.h"

namespace braid::test {

/// A forked process, which is killed at the end of the scope.
class Child {
 public:
  explicit Child(const std::function<int()>& body) {
    std::fflush(nullptr);
    id_ = fork();
    if (id_ < 0) throw std::runtime_error("cannot fork");
    if (id_ > 0) return;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    int status = 1;
    try {
      status = body();
    } catch (const std::exception& error) {
      ADD_FAILURE() << error.what();
    }
    std::fflush(nullptr);
    _exit(status);
  }
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child() {
    signal(SIGKILL);
    wait();
  }

  void signal(int number) const {
    if (!status_) kill(id_, number);
  }

  /// The exit status, minus the signal that killed it, or nothing if it does not end.
  std::optional<int> wait() {
    int status = 0;
    if (!status_ && eventually([&] { return waitpid(id_, &status, WNOHANG) == id_; })) {
      status_ = WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
    }
    return status_;
  }

 private:
  pid_t id_;
  std::optional<int> status_;
};

/// Runs ranks without a launcher, which would end them as soon as one died. All but `victim` must end by themselves,
/// with no failed assertion.
inline void on_unsupervised_ranks(int ranks, int victim, const std::function<void(World&)>& body) {
  Listener listener = Listener::local();
  std::list<Child> children;
  for (int rank = 0; rank < ranks; ++rank) {
    children.emplace_back([&] {
      World world(std::make_shared<Store>(listener.address, rank, ranks));
      body(world);
      return testing::Test::HasFailure() ? 1 : 0;
    });
  }
  const StoreServer server(std::move(listener), ranks);
  for (int rank = 0; Child & child : children) {
    if (rank++ != victim) {
      EXPECT_EQ(child.wait(), 0) << "rank " << rank - 1;
    }
  }
}

}  // namespace braid::test
