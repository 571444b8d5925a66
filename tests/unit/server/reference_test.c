/* Holds the reference pages to the tables of the code. tests/features/test_docs.py does that for the commands. */
#include <criterion/criterion.h>

#include "policy/setting_table.h"
#include "server/config/config.h"
#include "server/config/config_keys.h"
#include "support/reference_page.h"

/* The page lists the TLS keys once, under ssl_options, and the socket keys without the prefix of a protocol. */
static bool repeats_key(struct bytes key)
{
    static const char *const prefixes[] = {"management.ssl.", "management.listener.ssl_opts.",
                                           "prometheus.ssl.", "web_mqtt.ssl.",
                                           "web_stomp.ssl.",  "web_amqp.ssl."};
    for (size_t i = 0; i < LENGTH(prefixes); i++)
        if (bytes_start_with(key, bytes_of(prefixes[i])))
            return !bytes_has_word(BYTES("port ip"), ' ', bytes_skip(key, strlen(prefixes[i])));
    bytes_take_word(&key, '.');
    return bytes_start_with(key, BYTES("tcp_listen_options.")) || bytes_equal(key, BYTES("proxy_protocol"));
}

Test(reference, lists_every_configuration_key)
{
    struct buffer names = {0};
    for (size_t i = 0; i < config_option_count; i++)
        if (!repeats_key(bytes_of(config_options[i].key)))
            buffer_format(&names, "%s ", config_options[i].key);
    expect_page_lists("configuration.md", "Key", buffer_bytes(&names));
    buffer_free(&names);
}

Test(reference, lists_every_queue_setting)
{
    struct buffer names = {0};
    for (size_t i = 0; i < setting_row_count; i++)
        buffer_format(&names, "%.*s ", BYTES_ARGS(setting_policy_key(&setting_rows[i])));
    expect_page_lists("queue-settings.md", "Setting", buffer_bytes(&names));
    buffer_free(&names);
}
