/* certificate.h: the names in an X.509 certificate, from which a user name can be taken.
 * Ownership: the certificate is borrowed.
 * Threading: any thread. */
#pragma once

#include <openssl/types.h>

#include "core/base/buffer.h"

enum certificate_part { CERTIFICATE_SUBJECT, CERTIFICATE_COMMON_NAME, CERTIFICATE_ALTERNATIVE_NAME };
enum alternative_type { ALTERNATIVE_DNS, ALTERNATIVE_IP, ALTERNATIVE_EMAIL, ALTERNATIVE_URI, ALTERNATIVE_OTHER };

struct certificate_field {
    enum certificate_part part;
    enum alternative_type type; /* These two are for CERTIFICATE_ALTERNATIVE_NAME. */
    size_t index;               /* Counts only the names of that type. */
};

/* Fills the empty buffer `name`, and returns false if there is no such name. The subject is written as RabbitMQ writes
 * it, and several common names are joined by commas. */
bool certificate_name(const X509 *certificate, struct certificate_field field, struct buffer *name);
