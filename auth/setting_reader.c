#include "auth/setting_reader.h"

#include "core/base/logger.h"

struct setting_reader setting_reader_of(const char *prefix, const struct ring *settings, struct error *err)
{
    return (struct setting_reader){prefix, settings, err, .is_read = xcalloc(settings->count + 1, sizeof(bool))};
}

void setting_refuse(struct setting_reader *reader, const char *name, const char *format, ...)
{
    char cause[sizeof reader->err->text];
    FORMAT_ARGUMENTS(cause, format);
    if (!reader->failed)
        error_format(reader->err, ERROR_SYNTAX, "%s.%s: %s", reader->prefix, name, cause);
    reader->failed = true;
}

bool setting_reader_finish(struct setting_reader *reader)
{
    /* A misspelt key is the likely cause of any other error, such as that of a missing key. */
    RING_EACH (setting, reader->settings, const struct named_value)
        if (!reader->is_read[setting_index]) {
            reader->failed = false;
            setting_refuse(reader, setting->name, "the key is unknown or not supported, and is not safe to ignore");
            break;
        }
    free(reader->is_read);
    return !reader->failed;
}

const char *setting_text(struct setting_reader *reader, const char *name)
{
    RING_EACH (setting, reader->settings, const struct named_value)
        if (strcmp(setting->name, name) == 0) {
            reader->is_read[setting_index] = true;
            return setting->value;
        }
    return NULL;
}

const char *setting_password(struct setting_reader *reader, const char *name)
{
    const char *value = setting_text(reader, name);
    if (value && bytes_start_with(bytes_of(value), BYTES("encrypted:")))
        setting_refuse(reader, name, "encrypted values are not supported; take it from the environment with $(NAME)");
    return value;
}

const struct named_value *setting_next(struct setting_reader *reader, const char *prefix, size_t *index)
{
    while (*index < reader->settings->count) {
        const struct named_value *setting = ring_at(reader->settings, (*index)++);
        if (bytes_start_with(bytes_of(setting->name), bytes_of(prefix))) {
            reader->is_read[*index - 1] = true;
            return setting;
        }
    }
    return NULL;
}

unsigned setting_word(struct setting_reader *reader, const char *name, const char *words)
{
    const char *value = setting_text(reader, name);
    struct bytes rest = bytes_of(words);
    for (unsigned index = 0; value && rest.size; index++)
        if (bytes_equal_any_case(bytes_take_word(&rest, ' '), value))
            return index;
    if (value)
        setting_refuse(reader, name, "'%s' is not among the supported values: %s", value, words);
    return 0;
}

uint64_t setting_number(struct setting_reader *reader, const char *name, uint64_t fallback, uint64_t min, uint64_t max)
{
    const char *value = setting_text(reader, name);
    uint64_t number = fallback;
    if (value && (!bytes_to_u64(bytes_of(value), &number) || number < min || number > max))
        setting_refuse(reader, name, "expected a number from %" PRIu64 " to %" PRIu64 ", not '%s'", min, max, value);
    return number;
}

struct tls_options setting_client_tls(struct setting_reader *reader)
{
    /* These concern a server, or tune what is never done here, such as resuming a session. */
    static const char *const ignored[] = {"ssl_options.client_renegotiation",
                                          "ssl_options.depth",
                                          "ssl_options.dh",
                                          "ssl_options.dhfile",
                                          "ssl_options.fail_if_no_peer_cert",
                                          "ssl_options.honor_cipher_order",
                                          "ssl_options.honor_ecc_order",
                                          "ssl_options.log_alert",
                                          "ssl_options.reuse_sessions",
                                          "ssl_options.secure_renegotiate"};
    for (size_t i = 0; i < LENGTH(ignored); i++)
        if (setting_text(reader, ignored[i]))
            logger_warning("%s.%s is not supported, and is ignored", reader->prefix, ignored[i]);
    setting_word(reader, "ssl_options", "none");
    setting_word(reader, "ssl_options.crl_check", "false");
    /* In RabbitMQ too, the host's name is checked with either value. */
    setting_word(reader, "ssl_options.hostname_verification", "wildcard none");
    struct tls_options tls = {.key_prefix = reader->prefix};
    tls.verify_peer = setting_word(reader, "ssl_options.verify", "verify_peer verify_none") == 0;
    tls.authority_file = setting_text(reader, "ssl_options.cacertfile");
    tls.certificate_file = setting_text(reader, "ssl_options.certfile");
    tls.key_file = setting_text(reader, "ssl_options.keyfile");
    tls.password = setting_password(reader, "ssl_options.password");
    const struct named_value *version;
    for (size_t index = 0; (version = setting_next(reader, "ssl_options.versions.", &index));)
        tls.versions |= 1U << setting_word(reader, version->name, "tlsv1 tlsv1.1 tlsv1.2 tlsv1.3");
    return tls;
}
