<!-- An SO-101 clamped to a table. Joint frames, limits and masses are the real arm's; see so101/LICENSE. Its meshes
     are in so101/*.npz. Group 1 is drawn, group 2 only with full meshes, and neither collides. -->
<mujoco model="so101">
  <compiler angle="radian"/>
  <!-- Six physics steps to a frame. -->
  <option timestep="0.005555555555555556" integrator="implicitfast" cone="elliptic" impratio="50">
    <flag multiccd="enable"/>
  </option>

  <default>
    <!-- Plastic on wood: a push slides an object rather than topples it, and nothing rolls far. -->
    <geom friction=".4 .002 .001" condim="6"/>
    <default class="drawn">
      <geom type="mesh" group="1" contype="0" conaffinity="0" density="0"/>
    </default>
    <!-- The robot collides with the scene, not with itself. -->
    <default class="solid">
      <geom type="box" group="3" contype="0" conaffinity="1" density="0"/>
      <default class="pad">
        <geom friction="1 .01 .001" solref=".012 1" solimp=".95 .99 .001" condim="6" priority="2"/>
      </default>
    </default>
    <!-- kv / kp = 0.1 s, by which the follower lags its leader. The torque is that of an STS3215. -->
    <default class="servo">
      <joint armature="0.028"/>
      <position kp="20" kv="2" forcerange="-2.94 2.94"/>
    </default>
    <!-- The same lag, and a squeeze of a few newtons on an object of 3 cm. -->
    <default class="jaw">
      <joint armature="0.005" damping="0.15"/>
      <position kp="1.5"/>
    </default>
  </default>

  <asset>
    <mesh name="table" scale=".5 .6 .025"
          vertex="1 1 1  1 -1 1  -1 1 1  -1 -1 1  1 1 -1  1 -1 -1  -1 1 -1  -1 -1 -1"/>
    <mesh name="floor" scale="3 3 .025"
          vertex="1 1 1  1 -1 1  -1 1 1  -1 -1 1  1 1 -1  1 -1 -1  -1 1 -1  -1 -1 -1"/>
    <mesh name="wall" scale=".025 3 1.5"
          vertex="1 1 1  1 -1 1  -1 1 1  -1 -1 1  1 1 -1  1 -1 -1  -1 1 -1  -1 -1 -1"/>
  </asset>

  <worldbody>
    <camera name="front" pos=".6 0 1.34" xyaxes="0 1 0 -.79 0 .61" fovy="42"/>
    <camera name="viewer" pos=".72 0 1.32" xyaxes="0 1 0 -.62 0 .78" fovy="48"/> <!-- For people, never policies. -->
    <geom name="table" type="plane" size=".5 .6 .025" pos=".3 0 .9" group="3"/>
    <geom class="drawn" mesh="table" pos=".3 0 .875" rgba=".6 .52 .44 1"/>
    <geom class="drawn" mesh="floor" group="2" pos="0 0 -.025" rgba=".55 .56 .58 1"/>
    <geom class="drawn" mesh="wall" group="2" pos="-.5 0 1.5" rgba=".85 .85 .8 1"/>

    <body name="base" pos="0 0 .9">
      <body name="shoulder" pos=".0388353 0 .0624" quat="0 0 -1 0" gravcomp="1">
        <inertial pos="-.0308 0 -.0253" mass=".1" diaginertia="8e-5 8e-5 2e-5"/>
        <joint name="shoulder_pan" class="servo" range="-1.91986 1.91986"/>
        <body name="upper_arm" pos="-.0303992 -.0182778 -.0542" quat="1 -1 -1 -1" gravcomp="1">
          <inertial pos="-.0898 -.0084 .0184" mass=".103" diaginertia="4e-5 1.5e-4 1.4e-4"/>
          <joint name="shoulder_lift" class="servo" range="-1.74533 1.74533"/>
          <body name="lower_arm" pos="-.11257 -.028 0" quat="1 0 0 1" gravcomp="1">
            <inertial pos="-.0981 .0032 .0183" mass=".104" diaginertia="3e-5 1.6e-4 1.5e-4"/>
            <joint name="elbow_flex" class="servo" range="-1.69 1.69"/>
            <geom class="solid" type="capsule" fromto="0 0 .018 -.135 .005 .018" size=".02"/>
            <body name="wrist" pos="-.1349 .0052 0" quat="1 0 0 -1" gravcomp="1">
              <inertial pos="0 -.0386 .0281" mass=".079" diaginertia="3.7e-5 2.5e-5 2.1e-5"/>
              <joint name="wrist_flex" class="servo" range="-1.65806 1.65806"/>
              <geom class="solid" pos="0 -.035 .022" size=".016 .024 .028"/>
              <body name="gripper" pos="0 -.0611 .0181" quat=".0172091 -.0172091 .706897 .706897" gravcomp="1">
                <inertial pos="0 0 -.0252" mass=".099" diaginertia="2.8e-5 4.3e-5 3.5e-5"/>
                <joint name="wrist_roll" class="servo" range="-2.74385 2.74385"/>
                <camera name="wrist" pos=".008 .052 -.04" euler="-.55 0 0" fovy="70"/>
                <!-- Between the fingertips, when the jaws are open for a grasp. -->
                <site name="grip" pos=".02 0 -.094" group="4"/>
                <geom class="solid" pos="-.0025 0 -.022" size=".0325 .018 .018"/>
                <geom class="solid" pos="0 .06 -.035" euler="-.55 0 0" size=".02 .02 .004"/>
                <geom class="solid" pos="-.02 0 -.056" size=".007 .01 .018"/>
                <!-- The pads are wider than the printed tips, as grip tape and a little give make them. -->
                <geom class="pad" pos="-.012 0 -.0885" size=".004 .012 .0155"/>
                <body name="jaw" pos=".0202 .0188 -.0234" quat="1 1 0 0" gravcomp="1">
                  <inertial pos="-.0016 -.03 .0193" mass=".012" diaginertia="6.6e-6 1.9e-6 5.3e-6"/>
                  <joint name="gripper" class="jaw" range="-.174533 1.74533"/>
                  <geom class="solid" pos="0 -.028 .019" size=".006 .024 .01"/>
                  <!-- Tapered as the real jaw is, so that the pads are parallel on an object of 3 cm. -->
                  <geom class="pad" pos="-.0062 -.0655 .019" euler="0 0 -.16" size=".004 .0155 .012"/>
                </body>
              </body>
            </body>
          </body>
        </body>
      </body>
    </body>
  </worldbody>

  <actuator>
    <position joint="shoulder_pan" class="servo" inheritrange="1"/>
    <position joint="shoulder_lift" class="servo" inheritrange="1"/>
    <position joint="elbow_flex" class="servo" inheritrange="1"/>
    <position joint="wrist_flex" class="servo" inheritrange="1"/>
    <position joint="wrist_roll" class="servo" inheritrange="1"/>
    <position joint="gripper" class="jaw" inheritrange="1"/>
  </actuator>
</mujoco>
