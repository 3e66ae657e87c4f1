#pragma once

#include <string>
#include <string_view>

#include "origin/s3/bucket.h"

namespace pcache::origin::s3 {

// A service's list of multipart uploads does not say whose they are. So each of ours is noted in a
// small object under .pcache/uploads/, by which it can be aborted after a crash.
class UploadNote {
 public:
  UploadNote(Bucket& bucket, std::string_view key, std::string_view write_id);

  // Succeeds without a note if the bucket's policy forbids one.
  [[nodiscard]] Status Write(const std::string& upload_id);
  [[nodiscard]] Status Remove();

  // Aborts that upload, then removes the note.
  [[nodiscard]] Status Abort(const std::string& upload_id);
  // The same for the upload that the note names, if there is a note.
  [[nodiscard]] Status AbortNoted();

 private:
  Bucket& bucket_;
  const std::string key_;
  const std::string note_key_;
};

}  // namespace pcache::origin::s3
