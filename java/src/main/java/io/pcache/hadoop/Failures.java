package io.pcache.hadoop;

import io.pcache.Errno;
import io.pcache.PCacheException;
import java.io.FileNotFoundException;
import java.io.IOException;
import org.apache.hadoop.fs.ClusterStorageCapacityExceededException;
import org.apache.hadoop.fs.FileAlreadyExistsException;
import org.apache.hadoop.fs.ParentNotDirectoryException;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.fs.PathIsNotEmptyDirectoryException;
import org.apache.hadoop.security.AccessControlException;

/** Turns the SDK's exceptions into the ones that HDFS throws, and so that Hadoop's users catch. */
final class Failures {
  private Failures() {}

  /** For a call that needs {@code path} to exist, and to be a file if it opens it. */
  static IOException finding(Path path, IOException failure) {
    switch (Errno.of(failure)) {
      case ENOTDIR:
      case EISDIR:
        return causing(failure, new FileNotFoundException(messageOf(failure)));
      default:
        return of(path, failure);
    }
  }

  /** For any other call. */
  static IOException of(Path path, IOException failure) {
    String message = messageOf(failure);
    switch (Errno.of(failure)) {
      case ENOENT:
        return causing(failure, new FileNotFoundException(message));
      case EEXIST:
      case EISDIR:
        return causing(failure, new FileAlreadyExistsException(message));
      case ENOTDIR:
        return causing(failure, new ParentNotDirectoryException(message));
      case ENOTEMPTY:
        return notEmpty(path, failure);
      case EACCES:
      case EPERM:
      case EROFS:
        return causing(failure, new AccessControlException(message));
      case ENOSPC:
      case EDQUOT:
        return causing(failure, new ClusterStorageCapacityExceededException(message));
      default:
        return failure;
    }
  }

  /** Whether it says that nothing has that path. */
  static boolean isAbsence(IOException failure) {
    return Errno.of(failure) == Errno.ENOENT || Errno.of(failure) == Errno.ENOTDIR;
  }

  /** Its constructor fixes its cause, as none. */
  private static IOException notEmpty(Path path, IOException cause) {
    return new PathIsNotEmptyDirectoryException(path.toString()) {
      private static final long serialVersionUID = 1;

      @Override
      public synchronized Throwable getCause() {
        return cause;
      }
    };
  }

  private static String messageOf(IOException failure) {
    Throwable cause = failure.getCause();
    return (cause instanceof PCacheException ? cause : failure).getMessage();
  }

  private static IOException causing(IOException cause, IOException translated) {
    translated.initCause(cause);
    return translated;
  }
}
