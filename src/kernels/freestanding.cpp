// A module has no C library, but a compiler may turn any fill or copy into one of these calls.
#include <cstddef>

extern "C" void* memset(void* destination, int value, size_t count) {
  void* next = destination;
  __asm__ volatile("rep stosb" : "+D"(next), "+c"(count) : "a"(value) : "memory");
  return destination;
}

extern "C" void* memcpy(void* destination, const void* source, size_t count) {
  void* next = destination;
  __asm__ volatile("rep movsb" : "+D"(next), "+S"(source), "+c"(count) : : "memory");
  return destination;
}
