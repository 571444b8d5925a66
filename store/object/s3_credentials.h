/* s3_credentials.h: the access key for S3, from the configuration, the environment or a credentials file.
 * Ownership: a source copies what it is given.
 * Threading: opening a source reads the environment, on the loop thread. The rest is for any thread.
 * Failure: always ERROR_UNAVAILABLE. No error repeats a value, or a line of the file. */
#pragma once

#include "core/base/bytes.h"
#include "core/base/error.h"

enum { S3_KEY_SIZE = 256, S3_TOKEN_SIZE = 8192 };

/* All three are fit for an HTTP header. Only the token may be empty. */
struct s3_credentials {
    char key_id[S3_KEY_SIZE], secret[S3_KEY_SIZE], token[S3_TOKEN_SIZE];
};

struct s3_credential_source {
    char *file, *profile; /* NULL unless the credentials come from a file. */
    struct s3_credentials fixed;
    struct error fault; /* Why there are none, if it has a code. */
};

/* Takes the key if one is given, or else the one in the environment, or else a file. Each argument may be NULL. */
void s3_credential_source_open(struct s3_credential_source *source, const char *key_id, const char *secret,
                               const char *file);
void s3_credential_source_close(struct s3_credential_source *source);
/* If the source has a file, this reads it, and blocks. */
bool s3_credentials_load(struct s3_credentials *credentials, const struct s3_credential_source *source,
                         struct error *err);
/* Reads one profile from the text of a credentials file. */
bool s3_credentials_parse(struct s3_credentials *credentials, struct bytes text, const char *profile,
                          struct error *err);
/* Whether the value has only printable ASCII characters, and no spaces. */
bool s3_credential_is_valid(struct bytes value);
