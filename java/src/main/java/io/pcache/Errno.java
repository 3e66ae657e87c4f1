package io.pcache;

import java.io.IOException;

/** Why a call failed, by Linux's names. They mean what they do in the C API. */
public enum Errno {
  EPERM(1),
  ENOENT(2),
  EINTR(4),
  /** Also whatever has no name here. */
  EIO(5),
  EBADF(9),
  ENOMEM(12),
  EACCES(13),
  EEXIST(17),
  /** A rename across links, or a symbolic link that leads out of the PCache. */
  EXDEV(18),
  ENOTDIR(20),
  EISDIR(21),
  EINVAL(22),
  EFBIG(27),
  ENOSPC(28),
  EROFS(30),
  ENAMETOOLONG(36),
  ENOTEMPTY(39),
  ELOOP(40),
  EOPNOTSUPP(95),
  /** The daemon, or every master, does not answer. Handles work again once it is back. */
  ENOTCONN(107),
  /** The object was replaced in the origin, and the version that is open is not cached. */
  ESTALE(116),
  /** The quota of a directory is used up. */
  EDQUOT(122);

  private final int number;

  Errno(int number) {
    this.number = number;
  }

  /** Returns the reason for any exception of this SDK's, or EIO if it carries none. */
  public static Errno of(IOException failure) {
    for (Throwable cause = failure; cause != null; cause = cause.getCause()) {
      if (cause instanceof PCacheException) {
        return ((PCacheException) cause).errno();
      }
    }
    return EIO;
  }

  static Errno numbered(int number) {
    for (Errno errno : values()) {
      if (errno.number == number) {
        return errno;
      }
    }
    return EIO;
  }
}
