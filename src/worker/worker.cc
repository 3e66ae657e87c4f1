// Checks requests, and hands them to the reader, the fetcher and the cache.

#include "worker/worker.h"

#include <algorithm>

#include "base/limits.h"
#include "base/trace.h"
#include "rpc/care_methods.h"
#include "rpc/credential.h"
#include "rpc/holding_methods.h"
#include "rpc/worker_methods.h"
#include "worker/batch_reader.h"
#include "worker/disk.h"
#include "worker/local.h"

namespace pcache::worker {
namespace {

constexpr uint64_t kMinWorkerMemory = kMiB;
constexpr size_t kMaxDirtyPage = 10'000;
// Each round opens every file that is lent.
constexpr int kUpkeepsPerLoanCheck = 5;

Result<std::vector<BlobId>> ParseIds(const google::protobuf::RepeatedPtrField<std::string>& all) {
  std::vector<BlobId> ids;
  ids.reserve(all.size());
  for (const std::string& bytes : all) ids.push_back(PCACHE_TRY(ParseId(bytes)));
  return ids;
}

class Service final : public Local {
 public:
  Service(Options options, std::shared_ptr<Supplier> supplier)
      : options_(std::move(options)),
        cache_(options_, disk()),
        fetcher_(cache_, std::move(supplier), options_.memory_bytes / 4),
        reader_(cache_, fetcher_, options_.origin_patience),
        batches_(reader_) {}

  [[nodiscard]] Status Open() {
    PCACHE_TRY(cache_.Open());
    values_ = std::make_unique<Values>(options_, disk(), cache_);
    PCACHE_TRY(values_->Open());
    loan_keeper_.emplace("pcache-loans", [this] {
      cache_.ReclaimLoans();
      return kUpkeepsPerLoanCheck * options_.upkeep_interval;
    });
    return {};
  }

  Cache& cache() override { return cache_; }
  Fetcher& fetcher() override { return fetcher_; }
  Reader& reader() override { return reader_; }
  Values& values() override { return *values_; }

  void Register(rpc::Dispatcher& dispatcher) {
    const auto handle = [&](auto method, auto member) {
      dispatcher.Handle(
          method, [this, member](auto&&... arguments) -> decltype((this->*member)(arguments...)) {
            const InHop hop(Hop::kWorker);
            return (this->*member)(arguments...);
          });
    };
    handle(rpc::kReadBlob, &Service::Read);
    handle(rpc::kReadBlobs, &Service::ReadBatch);
    handle(rpc::kFetchBlobs, &Service::Fetch);
    handle(rpc::kAppendBlob, &Service::Append);
    handle(rpc::kFlushBlobs, &Service::Flush);
    handle(rpc::kSealBlobs, &Service::Seal);
    handle(rpc::kBorrowBlob, &Service::Borrow);
    handle(rpc::kReturnBlob, &Service::Return);
    handle(rpc::kStatBlobs, &Service::Stat);
    handle(rpc::kEvictBlobs, &Service::Evict);
    handle(rpc::kPinBlobs, &Service::Pin);
    dispatcher.Handle(rpc::kPinSet,
                      [this](const pb::PinSetRequest& set) { return Pin(PinsOfSet(set, {})); });
    handle(rpc::kListDirty, &Service::ListDirty);
    handle(rpc::kStatDirty, &Service::StatDirty);
    handle(rpc::kReopenBlob, &Service::Reopen);
    handle(rpc::kReleaseBlobs, &Service::Release);
    handle(rpc::kWorkerStatus, &Service::Describe);
    dispatcher.Handle(rpc::kProbeDisks, [this](const pb::Empty&) -> Result<pb::Probes> {
      return cache_.ProbeDisks();
    });
    ForEachValueMethod([&](auto method, auto member) {
      dispatcher.Handle(method, std::bind_front(member, values_.get()));
    });
  }

 private:
  Disk& disk() { return options_.disk != nullptr ? *options_.disk : real_disk_; }

  Result<pb::ReadBlobReply> Read(const pb::ReadBlobRequest& request, rpc::Payload& payload) {
    const BlobId id = PCACHE_TRY(ParseId(request.blob().id()));
    PCACHE_TRY(CheckExtent(0, request.blob().size()));
    PCACHE_TRY(CheckExtent(request.offset(), payload.reply.size()));
    pb::ReadBlobReply reply;
    reply.set_missed(PCACHE_TRY(reader_.Read(id, request, payload.reply)));
    payload.reply_size = payload.reply.size();
    return reply;
  }

  Result<pb::ReadBlobReply> ReadBatch(const pb::ReadBlobsRequest& request, rpc::Payload& payload) {
    return batches_.Read(request, payload);
  }

  Result<pb::FetchBlobsReply> Fetch(const pb::FetchBlobsRequest& request) {
    std::vector<Fetcher::Wanted> ranges;
    for (const pb::FetchBlobsRequest::Range& range : request.ranges()) {
      const pb::Blob& blob = range.blob();
      PCACHE_TRY(CheckExtent(0, blob.size()));
      // Having nowhere to fetch it from is not an error: the blob may be dirty.
      const BlobId id = PCACHE_TRY(ParseId(blob.id()));
      const uint64_t size = fetcher_.CanFetch(id, blob) ? blob.size() : 0;
      const uint64_t offset = std::min(range.offset(), size);
      ranges.push_back({std::make_shared<const Source>(SourceOf(id, blob, request.reach())),
                        {offset, std::min(range.length(), size - offset)},
                        request.window()});
    }
    size_t accepted = ranges.size();
    switch (request.purpose()) {
      case pb::FetchBlobsRequest::READ_AHEAD:
        accepted = fetcher_.Enqueue(ranges, Arrival::kReadAhead);
        break;
      case pb::FetchBlobsRequest::GUESS:
        accepted = fetcher_.Enqueue(ranges, Arrival::kGuess);
        break;
      case pb::FetchBlobsRequest::WARM:
        PCACHE_TRY(fetcher_.Warm(ranges));
        break;
      default:
        return Fail(Code::kUnsupported, "unknown purpose {}", static_cast<int>(request.purpose()));
    }
    pb::FetchBlobsReply reply;
    reply.set_accepted(static_cast<uint32_t>(accepted));
    return reply;
  }

  Result<pb::AppendBlobReply> Append(const pb::AppendBlobRequest& request, rpc::Payload& payload) {
    const BlobId id = PCACHE_TRY(ParseId(request.id()));
    PCACHE_TRY(CheckExtent(request.offset(), payload.request.size()));
    if (payload.request.empty()) return {};
    PCACHE_TRY(
        cache_.Append(id, request.offset(), payload.request, request.lease(), request.impatient()));
    if (request.flush()) PCACHE_TRY(cache_.Flush({&id, 1}, /*durable=*/false, /*impatient=*/false));
    return {};
  }

  Result<pb::FlushBlobsReply> Flush(const pb::FlushBlobsRequest& request) {
    const std::vector<BlobId> ids = PCACHE_TRY(ParseIds(request.ids()));
    PCACHE_TRY(cache_.Flush(ids, request.durable(), request.impatient()));
    return {};
  }

  Result<pb::Empty> Seal(const pb::BlobIds& request) {
    cache_.Seal(PCACHE_TRY(ParseIds(request.ids())));
    return pb::Empty();
  }

  Result<pb::Loan> Borrow(const pb::BorrowBlobRequest& request, rpc::Payload& payload) {
    const BlobId id = PCACHE_TRY(ParseId(request.id()));
    Cache::Lent lent = PCACHE_TRY(cache_.Borrow(id, request, {}));
    payload.descriptor = std::move(lent.descriptor);
    pb::Loan loan;
    loan.set_id(lent.loan);
    return loan;
  }

  Result<pb::Empty> Return(const pb::Loan& loan) {
    PCACHE_TRY(cache_.Return(loan.id(), {}));
    return pb::Empty();
  }

  Result<pb::StatBlobsReply> Stat(const pb::StatBlobsRequest& request) {
    pb::StatBlobsReply reply;
    for (const pb::StatBlobsRequest::Range& range : request.ranges()) {
      const BlobId id = PCACHE_TRY(ParseId(range.id()));
      *reply.add_states() = PCACHE_TRY(cache_.Stat(id, {range.offset(), range.length()}));
    }
    return reply;
  }

  Result<pb::EvictBlobsReply> Evict(const pb::BlobIds& request) {
    pb::EvictBlobsReply reply;
    reply.set_evicted_bytes(cache_.Evict(PCACHE_TRY(ParseIds(request.ids()))));
    return reply;
  }

  Result<pb::Empty> Pin(const pb::PinBlobsRequest& request) {
    std::vector<BlobId> ids = PCACHE_TRY(ParseIds(request.ids()));
    PCACHE_TRY(cache_.Pin(request.owner(), std::move(ids)));
    return pb::Empty();
  }

  Result<pb::ListDirtyReply> ListDirty(const pb::ListDirtyRequest& request) {
    const size_t limit =
        request.limit() == 0 ? kMaxDirtyPage : std::min<size_t>(request.limit(), kMaxDirtyPage);
    pb::ListDirtyReply reply;
    for (const auto& blob : cache_.ListDirty(BlobId::FromBytes(request.after()), limit)) {
      AddDirtyItem(reply, blob);
    }
    return reply;
  }

  Result<pb::ListDirtyReply> StatDirty(const pb::BlobIds& request) {
    pb::ListDirtyReply reply;
    for (const std::string& id : request.ids()) {
      if (const auto blob = cache_.FindDirty(PCACHE_TRY(ParseId(id)))) AddDirtyItem(reply, *blob);
    }
    return reply;
  }

  static void AddDirtyItem(pb::ListDirtyReply& reply, const Volume::DirtyBlob& blob) {
    pb::ListDirtyReply::Item& item = *reply.add_items();
    item.set_id(blob.id.bytes());
    item.set_lease(blob.lease);
    item.set_damaged(blob.damaged);
    item.set_length(blob.length);
    item.set_set_aside(blob.set_aside);
  }

  Result<pb::Empty> Reopen(const pb::ReopenBlobRequest& request) {
    const BlobId id = PCACHE_TRY(ParseId(request.id()));
    PCACHE_TRY(cache_.Reopen(id, request.lease(), request.drop_damaged()));
    return pb::Empty();
  }

  Result<pb::Empty> Release(const pb::ReleaseBlobsRequest& request) {
    const std::vector<BlobId> clean = PCACHE_TRY(ParseIds(request.clean()));
    const std::vector<BlobId> dead = PCACHE_TRY(ParseIds(request.dead()));
    cache_.Release(clean, dead);
    return pb::Empty();
  }

  Result<pb::WorkerStatus> Describe(const pb::Empty& /*request*/) {
    pb::WorkerStatus status = cache_.Describe();
    status.set_hit_bytes(reader_.hit_bytes());
    status.set_miss_bytes(reader_.miss_bytes());
    status.set_fetched_bytes(fetcher_.fetched_bytes());
    return status;
  }

  const Options options_;
  Disk real_disk_;
  Cache cache_;
  Fetcher fetcher_;
  Reader reader_;
  BatchReader batches_;
  std::unique_ptr<Values> values_;
  std::optional<Periodic> loan_keeper_;
};

}  // namespace

pb::PinBlobsRequest PinsOfSet(const pb::PinSetRequest& set, std::string_view access_key) {
  pb::PinBlobsRequest request;
  const std::string subject = BigEndian(access_key.size()).append(access_key).append(set.name());
  request.set_owner(FromBigEndian(rpc::Sign("pins", "set", subject)) | 1);
  for (const pb::Blob& blob : set.blobs()) request.add_ids(blob.id());
  return request;
}

Result<BlobId> ParseId(std::string_view bytes) {
  const BlobId id = BlobId::FromBytes(bytes);
  if (!id) return Fail(Code::kInvalid, "a blob id is 16 bytes, not all zero");
  return id;
}

Status CheckExtent(uint64_t offset, uint64_t length) {
  if (offset <= kMaxFileBytes && length <= kMaxFileBytes - offset) return {};
  return Fail(Code::kTooLarge, "a blob holds at most {} bytes", kMaxFileBytes);
}

Result<std::unique_ptr<Worker>> Start(const Options& options, origin::Resolver origins,
                                      rpc::Dispatcher& dispatcher) {
  return StartLocal(options, std::make_shared<Supplier>(std::move(origins)), dispatcher);
}

Result<std::unique_ptr<Local>> StartLocal(const Options& options,
                                          std::shared_ptr<Supplier> supplier,
                                          rpc::Dispatcher& dispatcher) {
  if (options.memory_bytes < kMinWorkerMemory) {
    return Fail(Code::kInvalid, "{} bytes are too little memory for a worker; raise --memory",
                options.memory_bytes);
  }
  auto service = std::make_unique<Service>(options, std::move(supplier));
  PCACHE_TRY(service->Open());
  service->Register(dispatcher);
  return service;
}

}  // namespace pcache::worker
