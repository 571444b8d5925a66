/* s3_xml.h: reads the XML answers of S3, which are not trusted, with expat.
 * Ownership: the input is borrowed for the call. Threading: any thread.
 * Failure: a listing that is malformed, out of order or without progress is ERROR_UNAVAILABLE. */
#pragma once

#include "store/object/object_store.h"

/* Both are valid UTF-8 without control characters, and are truncated to fit. */
struct s3_error {
    char code[64], message[256];
};

/* Leaves both texts empty unless `xml` is a whole error document. */
void s3_parse_error(struct s3_error *error, struct bytes xml);
/* Fills the results of the listing `request` from an answer to ListObjectsV2. `prefix` is the store's, which is taken
 * off each key. After a failure the results may be partly filled. */
bool s3_parse_listing(struct object_request *request, const char *prefix, struct bytes xml, struct error *err);
