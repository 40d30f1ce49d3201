// A stand-in for libamdhip64.so and libcuda.so: it lists cards. With FULL set, a HIP card opens and
// has no memory left; otherwise none opens.
// CARDS is "NAME,CHIP;NAME,CHIP". FAILING names a function that fails. OPENED is a file that gets
// the number of each card that a tool tries to open. The tests add the other functions.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { NO_MEMORY = 2, NO_DEVICE = 100, UNKNOWN = 999, CHIP_OFFSET = 396, MAJOR = 75, MINOR = 76 };

static const char *setting(const char *name) { return getenv(name) ? getenv(name) : ""; }
static int status(const char *function) { return strcmp(setting("FAILING"), function) ? 0 : UNKNOWN; }

static int card(int number, char *name, char *chip) {
  const char *text = setting("CARDS");
  while (text && number--) text = strchr(text, ';') ? strchr(text, ';') + 1 : NULL;
  return text && sscanf(text, "%200[^,],%60[^;]", name, chip) == 2;
}

static int count(void) {
  char name[256], chip[64];
  int found = 0;
  while (card(found, name, chip)) found++;
  return found;
}

#define BOTH(name, ...) \
  int hip##name(__VA_ARGS__) __attribute__((alias("cu" #name))); \
  int cu##name(__VA_ARGS__)

BOTH(Init, unsigned flags) { return count() ? status("Init") : NO_DEVICE; }
BOTH(DeviceGet, int *device, int number) { return *device = number, 0; }
BOTH(DeviceGetUuid, char *uuid, int device) { return memset(uuid, 0xa0 + device, 16), 0; }
BOTH(DeviceGetName, char *name, int size, int device) {
  char chip[64];
  return card(device, name, chip), status("DeviceGetName");
}
BOTH(DeviceGetAttribute, int *value, int attribute, int device) {
  char name[256], chip[64];
  int major = 0, minor = 0;
  card(device, name, chip);
  sscanf(chip, "%d.%d", &major, &minor);
  return *value = attribute == MAJOR ? major : attribute == MINOR ? minor : 1, 0;
}
BOTH(DevicePrimaryCtxRetain, void **context, int device) {
  FILE *file = fopen(setting("OPENED"), "a");
  if (file) fprintf(file, "%d\n", device), fclose(file);
  if (!*setting("FULL")) return UNKNOWN;
  return *context = malloc(1), 0;
}

int cuDeviceGetCount(int *found) { return *found = count(), 0; }
int cuDriverGetVersion(int *version) { return *version = 12040, 0; }
int cuGetErrorName(int error, const char **text) {
  return *text = error == NO_DEVICE ? "CUDA_ERROR_NO_DEVICE" : "CUDA_ERROR_UNKNOWN", 0;
}
int cuGetErrorString(int error, const char **text) { return *text = "the stand-in refuses", 0; }
static int refuse(void) { return UNKNOWN; }
int cuGetProcAddress(const char *name, void **function, int version, long flags) {
  void *found = dlsym(dlopen("libcuda.so", RTLD_NOW), name);
  return *function = found ? found : (void *)refuse, 0;
}

int hipGetDeviceCount(int *found) { return (*found = count()) ? 0 : NO_DEVICE; }
int hipGetDeviceProperties(char *properties, int device) {
  memset(properties, 0, CHIP_OFFSET + 256);
  return card(device, properties, properties + CHIP_OFFSET), status("GetDeviceProperties");
}
const char *hipGetErrorName(int error) {
  if (error == NO_MEMORY) return "hipErrorOutOfMemory";
  return error == NO_DEVICE ? "hipErrorNoDevice" : "hipErrorUnknown";
}
const char *hipGetErrorString(int error) { return "the stand-in refuses"; }
int other(void) { return *setting("FULL") ? 0 : UNKNOWN; }
int hipMalloc(void) { return NO_MEMORY; }
int hipHostMalloc(void) { return NO_MEMORY; }
