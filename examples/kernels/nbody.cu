struct Body {
    double position[3], velocity[3];
    float mass;  // Four bytes of padding follow.
};

// One step of semi-implicit Euler, one thread for each body. The softening also makes a body's
// pull on itself zero.
__global__ void step(const Body* before, Body* after, int n, double dt, double softening) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    Body body = before[i];
    for (int j = 0; j < n; j++) {
        double offset[3], square = softening * softening;
        for (int k = 0; k < 3; k++) {
            offset[k] = before[j].position[k] - body.position[k];
            square += offset[k] * offset[k];
        }
        double pull = dt * before[j].mass / (square * sqrt(square));
        for (int k = 0; k < 3; k++) body.velocity[k] += pull * offset[k];
    }
    for (int k = 0; k < 3; k++) body.position[k] += dt * body.velocity[k];
    after[i] = body;
}
