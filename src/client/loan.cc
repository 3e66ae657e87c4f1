#include "client/loan.h"

#include "rpc/worker_methods.h"

namespace pcache::client {
namespace {

class BorrowedBlob final : public Descriptor {
 public:
  BorrowedBlob(rpc::Channel& worker, pb::Loan loan, UniqueFd fd)
      : worker_(worker), loan_(std::move(loan)), fd_(std::move(fd)) {}
  ~BorrowedBlob() override { std::ignore = worker_.Call(rpc::kReturnBlob, loan_); }
  BorrowedBlob(const BorrowedBlob&) = delete;
  BorrowedBlob& operator=(const BorrowedBlob&) = delete;

  [[nodiscard]] int fd() const override { return fd_.get(); }

 private:
  rpc::Channel& worker_;
  pb::Loan loan_;
  UniqueFd fd_;
};

}  // namespace

Result<std::unique_ptr<Descriptor>> BorrowBlob(rpc::Channel& worker,
                                               const pb::BorrowBlobRequest& request) {
  rpc::Payload payload;
  pb::Loan loan = PCACHE_TRY(worker.Call(rpc::kBorrowBlob, request, payload));
  return std::make_unique<BorrowedBlob>(worker, std::move(loan), std::move(payload.descriptor));
}

}  // namespace pcache::client
