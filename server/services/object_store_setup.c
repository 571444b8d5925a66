#include "server/services/object_store_setup.h"

#include "store/object/directory_store.h"
#include "store/object/s3_store.h"

struct object_store *server_open_object_store(struct reactor *reactor, const struct object_store_config *config)
{
    if (!config->url)
        return NULL;
    if (config->directory)
        return directory_store_open(reactor, config->directory);
    struct s3_options options = {.location = {.endpoint = config->endpoint,
                                              .region = config->region,
                                              .bucket = config->bucket,
                                              .prefix = config->prefix,
                                              .path_style = config->path_style > 0},
                                 .authority_file = config->cacertfile,
                                 .access_key_id = config->access_key_id,
                                 .secret_access_key = config->secret_access_key,
                                 .credentials_file = config->credentials_file};
    return s3_store_open(reactor, &options);
}
