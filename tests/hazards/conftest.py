import strict

sim, device = strict.sim, strict.device
