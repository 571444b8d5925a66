/* s3_url.h: the URLs of requests to S3. They are in the canonical form of Signature Version 4, with the query sorted
 * and everything percent-encoded, because libcurl 7.88 signs a URL as it is given.
 * Ownership: the location is copied. Threading: any thread. Failure: none, since the configuration checks the parts. */
#pragma once

#include "store/object/object_store.h"

enum { S3_BUCKET_SIZE_MAX = 255, S3_REGION_SIZE_MAX = 63, S3_PREFIX_SIZE_MAX = 512 };

struct s3_location {
    const char *endpoint; /* SCHEME://HOST[:PORT], or NULL for Amazon's in the region. */
    const char *region, *bucket;
    const char *prefix; /* Has no slash at either end, and may be empty. */
    bool path_style;
};

struct s3_address {
    char *origin;      /* The scheme, the host and the port. */
    char *bucket_path; /* "/BUCKET", or empty if the bucket is in the host's name. */
    char *prefix;      /* Empty, or ends with a slash. It is not encoded. */
};

struct s3_address s3_address_of(const struct s3_location *location);
void s3_address_free(struct s3_address *address);
/* The caller frees the result. */
char *s3_url_of(const struct s3_address *address, const struct object_request *request);
