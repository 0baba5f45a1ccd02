"""Status codes under their com.ibm.cuda names."""

from enum import IntEnum


class CudaError(IntEnum):
    """Status codes, to compare with `CudaException.code` or the result of `query()`.

    They have Java's names and today's numbers. Names that only the CUDA runtime has keep its
    numbers, and are never reported here.
    """

    Success = 0
    InvalidValue = 1
    MemoryAllocation = 2
    InitializationError = 3
    CudartUnloading = 4
    ProfilerDisabled = 5
    InvalidConfiguration = 9
    InvalidPitchValue = 12
    InvalidSymbol = 13
    InvalidHostPointer = 16
    InvalidDevicePointer = 17
    InvalidTexture = 18
    InvalidTextureBinding = 19
    InvalidChannelDescriptor = 20
    InvalidMemcpyDirection = 21
    InvalidFilterSetting = 26
    InvalidNormSetting = 27
    InsufficientDriver = 35
    InvalidSurface = 37
    DuplicateVariableName = 43
    DuplicateTextureName = 44
    DuplicateSurfaceName = 45
    DevicesUnavailable = 46
    IncompatibleDriverContext = 49
    MissingConfiguration = 52
    LaunchMaxDepthExceeded = 65
    LaunchFileScopedTex = 66
    LaunchFileScopedSurf = 67
    SyncDepthExceeded = 68
    LaunchPendingCountExceeded = 69
    InvalidDeviceFunction = 98
    NoDevice = 100
    InvalidDevice = 101
    StartupFailure = 127
    InvalidKernelImage = 200
    MapBufferObjectFailed = 205
    UnmapBufferObjectFailed = 206
    NoKernelImageForDevice = 209
    ECCUncorrectable = 214
    UnsupportedLimit = 215
    DeviceAlreadyInUse = 216
    PeerAccessUnsupported = 217
    SharedObjectSymbolNotFound = 302
    SharedObjectInitFailed = 303
    OperatingSystem = 304
    InvalidResourceHandle = 400
    NotReady = 600
    LaunchOutOfResources = 701
    LaunchTimeout = 702
    PeerAccessAlreadyEnabled = 704
    PeerAccessNotEnabled = 705
    SetOnActiveProcess = 708
    Assert = 710
    TooManyPeers = 711
    HostMemoryAlreadyRegistered = 712
    HostMemoryNotRegistered = 713
    LaunchFailure = 719
    NotPermitted = 800
    NotSupported = 801
    Unknown = 999
