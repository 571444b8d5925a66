#include "core/base/edit_distance.h"

#include <ctype.h>

static int fold(uint8_t byte)
{
    return byte == '_' || byte == ' ' || byte == '.' ? '-' : tolower(byte);
}

/* Keeps only one row of the usual dynamic-programming table. */
size_t edit_distance(struct bytes name, struct bytes known)
{
    size_t row[EDIT_DISTANCE_SIZE_MAX + 1], size = MIN(name.size, EDIT_DISTANCE_SIZE_MAX);
    for (size_t j = 0; j < LENGTH(row); j++)
        row[j] = j;
    for (size_t i = 0; i < known.size; i++) {
        size_t diagonal = row[0]++;
        for (size_t j = 0; j < size; j++) {
            size_t replaced = diagonal + (fold(name.data[j]) != fold(known.data[i]));
            diagonal = row[j + 1];
            row[j + 1] = MIN(replaced, MIN(row[j], diagonal) + 1);
        }
    }
    return row[size];
}
