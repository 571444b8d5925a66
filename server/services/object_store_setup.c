#include "server/services/object_store_setup.h"

#include "store/object/directory_store.h"
#include "store/object/s3_store.h"

#define DIRECTORY_RECORD "store-directory"

static bool is_recorded(struct disk *disk, struct bytes directory)
{
    uint8_t *recorded = xmalloc(directory.size + 1);
    ssize_t size = disk_read_file(disk, DIRECTORY_RECORD, recorded, directory.size + 1, 0);
    bool is_same = size == (ssize_t)directory.size && memcmp(recorded, directory.data, directory.size) == 0;
    free(recorded);
    return is_same;
}

bool server_create_store_directory(struct disk *disk, const char *directory, struct error *err)
{
    if (is_recorded(disk, bytes_of(directory)) || !directory_store_create(directory))
        return true;
    if (disk_has(disk, DIRECTORY_RECORD) &&
        !disk_check(disk->remove(disk, DIRECTORY_RECORD), "remove " DIRECTORY_RECORD, err))
        return false;
    int file = disk->open(disk, DIRECTORY_RECORD, DISK_CREATE);
    bool ok = disk_check(file, "create " DIRECTORY_RECORD, err) &&
              disk_check(disk->write(disk, file, bytes_of(directory), 0), "write " DIRECTORY_RECORD, err) &&
              disk_check(disk->sync(disk, file), "sync " DIRECTORY_RECORD, err) &&
              disk_check(disk->sync_directory(disk, "."), "sync the data directory", err);
    if (file >= 0)
        disk->close(disk, file);
    return ok;
}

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
