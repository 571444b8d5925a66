/* s3_store.h: an object store in an S3 bucket. It contacts only the endpoint, and verifies its certificate.
 * Ownership: the options are copied. Close the store with object_store_close(), before the reactor.
 * Threading: loop thread only. Transfers, hashes, XML and the credentials file are left to the store's own threads.
 * Failure: only the code NoSuchKey means that an object is missing, and only its size that it is too short. All else is
 * ERROR_UNAVAILABLE, a missing bucket and a wrong key included, so that no mistake in the set-up looks like lost data.
 */
#pragma once

#include "core/net/reactor.h"
#include "store/object/s3_url.h"

struct s3_options {
    struct s3_location location;
    const char *authority_file;                                       /* NULL for the system's authorities. */
    const char *access_key_id, *secret_access_key, *credentials_file; /* May be NULL; see s3_credentials.h. */
};

/* Sends no request. */
struct object_store *s3_store_open(struct reactor *reactor, const struct s3_options *options);
