#include <stdio.h>

int H5Dread(int dataset, int type, int memory, int file, int transfer, int* buffer);

int main(void) {
  int value = 0;
  const int status = H5Dread(1, 2, 3, 4, 5, &value);
  printf("%d %d\n", status, value);
  return 0;
}
