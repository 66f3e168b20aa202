<?xml version="1.0" encoding="UTF-8"?>
<!-- Fast DDS's own 512 kB of shared memory loses most large best-effort images. The publisher's
     segment is the one that counts, so start the camera's driver with
     FASTRTPS_DEFAULT_PROFILES_FILE (from Kilted on, FASTDDS_DEFAULT_PROFILES_FILE) set to this
     file. Our nodes use it by themselves.
     It adds no network transport, and so leaves a localhost-only set-up as it is. -->
<profiles xmlns="http://www.eprosima.com/XMLSchemas/fastRTPS_Profiles">
  <transport_descriptors>
    <transport_descriptor>
      <transport_id>large_shared_memory</transport_id>
      <type>SHM</type>
      <segment_size>134217728</segment_size>
      <port_queue_capacity>4096</port_queue_capacity>
    </transport_descriptor>
  </transport_descriptors>
  <participant profile_name="underwater_detect" is_default_profile="true">
    <rtps>
      <userTransports>
        <transport_id>large_shared_memory</transport_id>
      </userTransports>
    </rtps>
  </participant>
</profiles>
