#include "fabric/rig.h"
#include "rpc/courier.h"
#include "rpc/handshake.h"
#include "rpc/tcp_socket.h"

namespace pcache::rpc {
namespace {

// By a new peer, since a refused read breaks the connection that it came on. A failed checksum
// would mean that bytes had come.
bool CanReach(const pb::Offer& offer) {
  std::string room(offer.length(), '\0');
  FabricOptions options = TestFabricOptions();
  options.patience = 3s;
  const Status fetched = MeddlingFabric::Started(options)->Fetch(offer, AsBuffer(room));
  return fetched || Is(fetched, Code::kCorrupt);
}

TEST_F(FabricTest, AGrantOpensOnlyItsOwnBytesAndOnlyWhileItLasts) {
  const ByteView lent = AsBytes(bytes).first(100'000);
  auto lending = theirs->Lend(ours->self(), lent);
  ASSERT_NE(lending, nullptr);
  const pb::Offer offer = lending->offer();
  ASSERT_TRUE(CanReach(offer));

  pb::Offer longer = offer;
  longer.set_length(lent.size() + 1);
  EXPECT_FALSE(CanReach(longer));
  pb::Offer earlier = offer;
  earlier.mutable_parts(0)->set_address(offer.parts(0).address() - 1);
  EXPECT_FALSE(CanReach(earlier));
  ASSERT_TRUE(CanReach(offer));

  lending.reset();
  EXPECT_FALSE(CanReach(offer));
  // Nor once its buffer holds someone else's bytes.
  const std::array others = {theirs->Lend(ours->self(), lent), theirs->Lend(ours->self(), lent)};
  EXPECT_FALSE(CanReach(offer));
}

TEST_F(FabricTest, AGrantEndsWithItsCall) {
  pb::Offer last;
  ours->Meddle([&](pb::Offer& offer) { last = offer; });
  ASSERT_TRUE(EchoesByRdma());
  ASSERT_TRUE(Echoes("by which time the server has heard that it was taken"));
  EXPECT_FALSE(CanReach(last));
}

TEST_F(FabricTest, AGrantEndsWithItsConnection) {
  pb::Offer offer;
  {
    Connection raw(Must(ConnectTcp(address, {})));
    Must(HandshakeAsClient(raw, dial));
    pb::FrameHeader header;
    header.set_method(kEcho.id);
    header.set_reply_room(kMiB);
    Courier(raw, ours.get(), {}).Invite(header);
    Must(raw.Send(header, nullptr, AsBytes(bytes).first(kMiB)));
    offer = Must(raw.ReceiveAnswer()).header.offer();
    ASSERT_TRUE(CanReach(offer));
  }
  ASSERT_TRUE(Eventually([&] { return ConnectionHasClosed(); }));
  EXPECT_FALSE(CanReach(offer));
}

TEST_F(FabricTest, AMalformedOfferHarmsNobody) {
  const auto answer_to = [&](const std::function<void(pb::Offer&)>& spoil) {
    const auto lending = ours->Lend(theirs->self(), AsBytes(bytes).first(kMiB));
    pb::FrameHeader header;
    header.set_method(kEcho.id);
    spoil(*header.mutable_offer() = lending->offer());
    Connection raw(Must(ConnectTcp(address, {})));
    Must(HandshakeAsClient(raw, dial));
    Must(raw.Send(header));
    return Must(raw.ReceiveAnswer()).header.kind();
  };
  using Header = pb::FrameHeader;
  EXPECT_EQ(answer_to([](pb::Offer& offer) { offer.set_length(kMaxPayloadBytes + 1); }),
            Header::REFUSAL);
  EXPECT_EQ(answer_to([](pb::Offer& offer) { offer.set_length(0); }), Header::REFUSAL);
  EXPECT_EQ(answer_to([](pb::Offer& offer) { offer.clear_parts(); }), Header::RESEND);
  EXPECT_EQ(answer_to([](pb::Offer& offer) { offer.set_endpoint("x"); }), Header::RESEND);
  EXPECT_TRUE(Eventually([&] { return EchoesByRdma(); }));
}

}  // namespace
}  // namespace pcache::rpc
